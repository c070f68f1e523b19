"""PDF, DOCX, HTML and e-mail files as documents."""

import gzip
import sys
from email.message import EmailMessage

import pytest

from graphtree_hf.data.corpus import load_corpus
from graphtree_hf.data.documents import read_documents
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.options import ReadOptions
from tests.data.builders import create_docx, create_pdf, create_zip, get_short_id, write_file

PAGE = [(700, "Lease"), (676, "The tenant of the café must"), (664, "pay under this agree-"), (652, "ment each month.")]
HTML = """<html><head><title>Tab</title><style>p {color: red}</style><meta charset="windows-1252"></head><body>
<h1>Lease</h1><script>run()</script><p>The <span>caf</span><b>é</b> is
let &amp; used.<br>Next line.</p><!-- note --><p style="display: none">Hidden.</p>
<ul><li>One<li>Two</ul><table><tr><td>Left<td>Right</table><div>End</div></body></html>"""


def create_run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def create_paragraph(text):
    return f"<w:p>{create_run(text)}</w:p>"


def create_email(body, subtype="plain", **content_options):
    message = EmailMessage()
    message["Subject"], message["From"] = "Café repairs", "tenant@example.com"
    message.set_content(body, subtype=subtype, **content_options)
    return message


def read_text(directory, name, content, **options):
    ((document_id, text),) = read_documents([write_file(directory, name, content)], ReadOptions(**options))
    assert document_id == str(directory / name)
    return text


@pytest.mark.parametrize(("name", "compress"), [("a.PDF", bytes), ("a.pdf.gz", gzip.compress)])
def test_pdf_keeps_lines_paragraphs_and_pages(tmp_path, name, compress):
    expected = "Lease\n\nThe tenant of the café must\npay under this agree-\nment each month.\fSigned."
    assert read_text(tmp_path, name, compress(create_pdf([PAGE, [(700, "Signed.")]]))) == expected


def test_a_double_spaced_pdf_is_one_paragraph(tmp_path):
    page = [(700, "The Court heard"), (676, "Counsel for the"), (652, "Applicant.")]
    assert read_text(tmp_path, "a.pdf", create_pdf([page])) == "The Court heard\nCounsel for the\nApplicant."


def test_docx_keeps_paragraphs_tables_lists_and_tracked_insertions(tmp_path):
    list_properties = '<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>'
    body = (
        f"<w:p>{create_run('Rent is ')}<w:del><w:r><w:delText>never </w:delText></w:r></w:del>"
        f"<w:ins>{create_run('always ')}</w:ins>{create_run('du')}{create_run('e &lt;now&gt;.')}</w:p>"
        f"<w:tbl><w:tr><w:tc>{create_paragraph('Left')}</w:tc><w:tc>{create_paragraph('Right')}</w:tc></w:tr></w:tbl>"
        f"<w:p>{list_properties}{create_run('One')}</w:p><w:p>{list_properties}{create_run('Two')}</w:p>"
        f"<w:sdt><w:sdtContent>{create_paragraph('Field')}</w:sdtContent></w:sdt>"
        f'<w:p>{create_run("Page")}<w:r><w:br w:type="page"/></w:r>{create_run("break")}</w:p>'
    )
    expected = ["Rent is always due <now>.", "Left", "Right", "One", "Two", "Field", "Page\nbreak"]
    assert read_text(tmp_path, "a.docx", create_docx(body)).split("\n\n") == expected


@pytest.mark.parametrize(
    "content",
    [HTML.encode("cp1252"), HTML.encode("utf-16"), HTML.replace('<meta charset="windows-1252">', "").encode()],
    ids=["declared", "byte-order mark", "default"],
)
def test_html_gives_the_visible_paragraphs(tmp_path, content):
    expected = ["Lease", "The café is let & used.\nNext line.", "One", "Two", "Left", "Right", "End"]
    assert read_text(tmp_path, "a.html", content).split("\n\n") == expected


def test_email_gives_its_subject_and_body(tmp_path):
    plain = create_email("It leaks, é.\n\nPlease come.", charset="iso-8859-1", cte="quoted-printable")
    html = create_email("<p>It leaks, é.</p><p>Please come.</p>", "html", cte="base64")
    mixed = create_email("It leaks, é.\n\nPlease come.")
    mixed.add_alternative("<p>The same again.</p>", subtype="html")
    mixed.add_attachment("An invoice.", filename="invoice.txt")
    for message in (plain, html, mixed):
        content = bytes(message).replace(b"\n", b"\r\n")
        assert read_text(tmp_path, "a.eml", content) == "Café repairs\n\nIt leaks, é.\n\nPlease come."


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scan.pdf", create_pdf([None]), "no text on 1 of its 1 pages.*OCR"),
        ("cover.pdf", create_pdf([PAGE, None, None]), "no text on 2 of its 3 pages"),
        ("locked.pdf", create_pdf([PAGE], is_encrypted=True), "is encrypted"),
        ("cut.pdf", create_pdf([PAGE])[:100], "is damaged"),
        ("empty.pdf", b"", "is damaged"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted, damaged"),
        ("cut.docx", create_docx("<w:p>"), "cannot be read"),
        ("other.docx", create_zip({"a.txt": "A"}), "cannot be read"),
        ("blank.docx", create_docx("<w:p/>"), "has no text"),
        ("blank.html", "<script>render()</script>", "has no text"),
        ("empty.html", "", "has no text"),
        ("latin.html", b"<p>caf\xe9</p>", "not utf-8 text.*--encoding"),
        ("locked.eml", "Subject: A\nContent-Type: application/pkcs7-mime\n\nMIAGCSqG", "is encrypted"),
        ("cut.eml", "Subject: A\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nThe first ha", "is truncated"),
        ("other.eml", "Just words.", "is not an e-mail"),
    ],
    ids=get_short_id,
)
def test_an_unreadable_document_is_reported_by_name(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_text(tmp_path, name, content)


def test_documents_in_class_directories(tmp_path):
    write_file(tmp_path, "lease/a.pdf", create_pdf([[(700, "First.")]]))
    write_file(tmp_path, "lease/b.docx", create_docx(create_paragraph("Second.")))
    write_file(tmp_path, "repair/c.htm", "<p>Third.</p>")
    write_file(tmp_path, "repair/c_files/style.css", "p {}")
    write_file(tmp_path, "repair/d.eml", "Subject: Fourth.\n\n")
    train = load_corpus(tmp_path).splits["train"]
    assert (train.texts, train.targets.tolist()) == (["First.", "Second.", "Third.", "Fourth."], [0, 0, 1, 1])
    with pytest.raises(DataError, match=r"limit is 2 characters.*a\.pdf"):
        load_corpus(tmp_path, ReadOptions(max_characters=2))


def test_a_missing_library_names_the_extra_and_is_never_recorded(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(DataError, match=r'a\.pdf needs pypdfium2. Install the "documents" extra'):
        list(read_documents([write_file(tmp_path, "a.pdf", create_pdf([PAGE]))], on_error="record"))


@pytest.mark.parametrize("name", ["a.html.gz", "a.eml.gz"])
def test_oversized_markup_is_refused_while_reading(tmp_path, name):
    with pytest.raises(DataError, match=r"bytes of markup.*--max-characters"):
        read_text(tmp_path, name, gzip.compress(b" " * 2**20, 1) * 40, max_characters=1000)


def test_a_few_scanned_pages_are_counted_in_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("graphtree_hf.data.extraction.logger.warning", (messages := []).append)
    assert read_text(tmp_path, "a.pdf", create_pdf([PAGE, PAGE, None])).count("Lease") == 2
    assert len(messages) == 1 and f"1 of the 3 pages of {tmp_path / 'a.pdf'}" in messages[0]
