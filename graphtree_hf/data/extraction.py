"""Extract the text of PDF, DOCX, HTML and e-mail files, with a blank line between paragraphs."""

import codecs
import ctypes
import email
import email.policy
import logging
import re
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from statistics import median_low
from typing import IO, Any

from .errors import DataError, MissingExtraError, create_length_error
from .limits import check_markup_size, has_long_xml_text, open_office_archive, read_markup
from .options import ReadOptions

logger = logging.getLogger(__name__)

# Rendered as tables and lists, cells would be interleaved line by line, and items would get invented markers.
PARAGRAPH_TAGS = (
    *("table", "caption", "tr", "td", "th", "ul", "ol", "li", "dt", "dd"),
    *("div", "section", "article", "aside", "header", "footer", "nav", "main", "blockquote", "figcaption", "address"),
)
DOCX_STYLE_MAP = "br[type='page'] => br:fresh\nbr[type='column'] => br:fresh"
"""By default mammoth drops these breaks, which joins the words on either side."""
ENCRYPTED_CONTENT_TYPES = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
PDFIUM_HYPHEN = "\x02"
"""PDFium puts this character in place of a hyphen and the line break after it."""
PARAGRAPH_GAP_RATIO = 1.3
"""In a PDF, a paragraph starts below a gap of this many times the page's median line spacing."""


def _import_extra(module_name: str, source: str) -> Any:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise MissingExtraError(
            f'Reading {source} needs {error.name or module_name}. Install the "documents" extra: in the source '
            'directory of graphtree_hf, run pip install ".[documents]".'
        ) from None


def _render_html(markup: str, source: str) -> str:
    inscriptis, html = _import_extra("inscriptis", source), _import_extra("lxml.html", source)
    # Without `huge_tree`, libxml2 silently drops long text nodes and deeply nested elements.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    if (root := html.etree.fromstring(markup.encode("utf-8", "replace"), parser)) is None:
        return ""
    for element in root.xpath("//body//*[@hidden] | //body//noscript | //body//svg"):
        element.drop_tree()
    for element in list(root.iter(*PARAGRAPH_TAGS)):
        element.tag = "p"
    # The default profile puts spaces around each span, even inside a word.
    css = _import_extra("inscriptis.css_profiles", source).CSS_PROFILES["strict"]
    text = inscriptis.Inscriptis(root, _import_extra("inscriptis.model.config", source).ParserConfig(css)).get_text()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.strip() for line in text.split("\n"))).strip()


def extract_html_text(file: IO[bytes], source: str, options: ReadOptions) -> str:
    encodings, content = _import_extra("w3lib.encoding", source), read_markup(file, source, options)
    # The HTML standard's order: a byte-order mark, the page's declaration, the user's default.
    encoding = encodings.read_bom(content)[0] or encodings.html_body_declared_encoding(content) or options.encoding
    return _render_html(content.decode(encoding).removeprefix("\ufeff"), source)


def extract_docx_text(file: IO[bytes], source: str, options: ReadOptions) -> str:
    """The body, tables, text boxes and notes, as they read with all tracked changes accepted."""
    mammoth, archive = _import_extra("mammoth", source), open_office_archive(file, source)
    if has_long_xml_text(archive, options.max_characters):
        raise create_length_error(source, options)
    xml_members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
    check_markup_size(sum(member.file_size for member in xml_members), source, options)
    try:
        result = mammoth.convert_to_html(
            file, style_map=DOCX_STYLE_MAP, convert_image=lambda image: [], include_embedded_style_map=False
        )
    except (AttributeError, TypeError) as error:  # mammoth does not validate the XML that it walks.
        raise DataError(f"{source} is damaged ({error}). Save it again from Word.") from None
    # Remove the links that mammoth adds to and from each footnote and endnote.
    return _render_html(re.sub(r'<a href="#(foot|end)note-[^>]*>[^<]*</a>', "", result.value), source)


def _extract_body_texts(part: Any, source: str, options: ReadOptions) -> Iterator[str]:
    content_type = part.get_content_type()
    if content_type in ENCRYPTED_CONTENT_TYPES:
        raise DataError(f"{source} is encrypted or signed as {content_type}. Save a decrypted copy.")
    if part.is_attachment():
        return
    if part.is_multipart():
        texts = ("\n\n".join(_extract_body_texts(child, source, options)) for child in part.get_payload())
        non_empty = filter(None, texts)
        yield from [next(non_empty, "")] if content_type == "multipart/alternative" else non_empty
    elif content_type in ("text/plain", "text/html"):
        text = part.get_payload(decode=True).decode(part.get_content_charset(options.encoding))
        if text.lstrip().startswith("-----BEGIN PGP MESSAGE-----"):
            raise DataError(f"{source} is encrypted with PGP. Save a decrypted copy.")
        yield _render_html(text, source) if content_type == "text/html" else text.replace("\r\n", "\n").strip()


def extract_email_text(file: IO[bytes], source: str, options: ReadOptions) -> str:
    """The subject and the body, without attachments."""
    content = read_markup(file, source, options).removeprefix(codecs.BOM_UTF8).lstrip()
    message = email.message_from_bytes(content, policy=email.policy.default)
    if not any(name in message for name in ("from", "to", "subject", "date", "content-type")):
        raise DataError(f"{source} is not an e-mail: it has no From, To, Subject or Date header.")
    if message.get_content_maintype() == "multipart" and message.defects:
        raise DataError(f"{source} is truncated or damaged ({type(message.defects[0]).__name__}). Export it again.")
    return "\n\n".join(filter(None, [str(message["subject"] or ""), *_extract_body_texts(message, source, options)]))


def _extract_page_text(text_page: Any, pdfium: Any) -> str:
    characters = "".join(chr(pdfium.raw.FPDFText_GetUnicode(text_page, i)) for i in range(text_page.count_chars()))
    lines, baselines = [], []
    x, y = ctypes.c_double(), ctypes.c_double()
    for match in re.finditer(rf"[^\s{PDFIUM_HYPHEN}][^\r\n{PDFIUM_HYPHEN}]*{PDFIUM_HYPHEN}?", characters):
        pdfium.raw.FPDFText_GetCharOrigin(text_page, match.start(), x, y)
        lines.append(match[0].replace(PDFIUM_HYPHEN, "-").rstrip())
        baselines.append(y.value)
    gaps = [upper - lower for upper, lower in pairwise(baselines)]
    line_spacing = median_low([gap for gap in gaps if gap > 1] or [1])
    parts = lines[:1]
    for line, gap in zip(lines[1:], gaps, strict=True):
        starts_paragraph = gap > PARAGRAPH_GAP_RATIO * line_spacing and not line[0].islower()
        parts += ["\n\n" if starts_paragraph else "\n", line]
    # PDFium returns a character beyond U+FFFF as two surrogates.
    return "".join(parts).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def extract_pdf_text(file: IO[bytes], source: str, options: ReadOptions) -> str:
    """The text layer, with a line break after each line and a form feed between pages."""
    pdfium = _import_extra("pypdfium2", source)
    try:
        document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise DataError(f"{source} is encrypted. Save a copy without a password.") from None
        raise DataError(f"{source} is damaged or is not a PDF. Export it again.") from None
    texts, length, scanned_page_count = [], 0, 0
    with document:
        for page in document:
            text_page = page.get_textpage()
            # PDFium's count includes the CR of each line end, so it can be up to twice the final length.
            if length + text_page.count_chars() // 2 > options.max_characters:
                raise create_length_error(source, options)
            texts.append(text := _extract_page_text(text_page, pdfium))
            length += len(text)
            scanned_page_count += not text and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
            page.close()
    if not length or 2 * scanned_page_count > len(texts):
        raise DataError(
            f"{source} has no text on {texts.count('')} of its {len(texts)} pages. If it is a scan, run OCR first."
        )
    if scanned_page_count:
        logger.warning(f"Not read: {scanned_page_count} of the {len(texts)} pages of {source}, which hold only images.")
    return "\f".join(texts)


EXTRACTORS = {"pdf": extract_pdf_text, "docx": extract_docx_text, "html": extract_html_text, "eml": extract_email_text}
