"""The stream of documents to predict on: formats, limits and recorded errors."""

import gzip
import io
import json
import sys
import tracemalloc
import zipfile

import pandas as pd
import pytest

from graphtree_hf.data.documents import read_documents
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.options import ReadOptions
from tests.data.builders import create_docx, create_zip, write_file


def read_with_errors(*inputs, **options):
    """Each document's id without its directory, and its text or the message of its error."""
    documents = read_documents(inputs, ReadOptions(**options), on_error="record")
    return [
        (str(name).rpartition("/")[2], text if isinstance(text, str) else f"error: {text}") for name, text in documents
    ]


@pytest.mark.parametrize("content", ["id\ttext\r\n7\tOne.\r\n", "id,text\n7,One.\n", '[\n{"id": "7", "text": "One."}]'])
def test_a_table_in_a_text_file_or_on_standard_input(tmp_path, monkeypatch, content):
    path = write_file(tmp_path, "export.txt", content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert list(read_documents([path, "-"])) == [("7", "One.")] * 2 and not sys.stdin.closed
    assert list(read_documents([path], input_format="text")) == [(str(path), content)]


@pytest.mark.parametrize("content", ["id\tBody\n1\tOne.\n", "Body\tStars\nOne.\t5\n", "text\nOne, two.\nThree.\n"])
def test_a_text_file_that_may_be_a_table_is_refused(tmp_path, content):
    with pytest.raises(DataError, match="Pass --input-format text or --input-format csv"):
        read_documents([write_file(tmp_path, "export.txt", content)])


@pytest.mark.parametrize(
    "content",
    [
        "Images, text, and video are covered.\nAudio, maps, and code are not.\n",
        "1.\tThe court sat.\n2.\tIt rose.\n",
        "From:\tA\nTo:\tB\n",
        "Dear Sir, hello\nWell, goodbye\n",
        "Judgment\n\nText\n\nThe court sat.\n",
        "[1] The court sat.\n",
        "",
    ],
)
def test_prose_stays_one_document(tmp_path, content):
    assert [text for _, text in read_documents([write_file(tmp_path, "a.txt", content)])] == [content]


def test_recorded_errors_keep_their_positions(tmp_path):
    lines = ["{broken", '{"id": "a", "text": 5}', "[1]", '{"text": "Too long."}', '{"body": ""}', '{"text": "OK"}']
    write_file(tmp_path, "a.jsonl", "\n".join(lines))
    write_file(tmp_path, "b.csv", 'id,text\n1,A,B\n2,OK\n3,"Open\n4,Lost\n')
    write_file(tmp_path, "c.pdf", "%PDF")
    write_file(tmp_path, "d.png", b"\x89PNG")
    write_file(tmp_path, "e.zip", "broken")
    write_file(tmp_path, "f.zip", create_zip({"a.txt": b"\xff", "b.txt": "OK"}))
    expected = [
        ("a.jsonl:1", "row 1 is not JSON"),
        ("a", "the text is 5"),
        ("a.jsonl:3", "not a JSON object"),
        ("a.jsonl:4", "limit is 5 characters"),
        ("a.jsonl:5", 'no column "text"'),
        ("a.jsonl:6", "OK"),
        ("b.csv:2", "3 cells under 2"),
        ("2", "OK"),
        ("b.csv", "Nothing after row 3 was read"),
        ("c.pdf", "is damaged"),
        ("d.png", "unsupported file type"),
        ("e.zip", "cannot be read"),
        ("a.txt", "not utf-8"),
        ("b.txt", "OK"),
    ]
    actual = read_with_errors(tmp_path, max_characters=5)
    assert [name for name, _ in actual] == [name for name, _ in expected]
    for (_, text), (_, part) in zip(actual, expected, strict=True):
        assert text == "OK" if part == "OK" else text.startswith("error: ") and part in text
    assert "is damaged" in read_with_errors(tmp_path / "c.pdf")[0][1]


def test_a_wrong_column_or_argument_is_not_recorded(tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"body": "A"}')
    with pytest.raises(DataError, match="Pass --text-column"):
        read_documents([path], on_error="record")
    with pytest.raises(ValueError, match="on_error='skip'"):
        read_documents([path], on_error="skip")
    with pytest.raises(ValueError, match="input_format='xml'"):
        read_documents([path], input_format="xml")


def test_rows_before_an_error_are_yielded(tmp_path):
    documents = read_documents([write_file(tmp_path, "a.csv", 'id,text\n1,A\n2,"Open\n')])
    assert next(documents) == ("1", "A")
    with pytest.raises(DataError, match="row 3"):
        next(documents)


def create_workbook(text):
    pd.DataFrame({"text": ["PLACEHOLDER"]}).to_excel(buffer := io.BytesIO(), index=False)
    with zipfile.ZipFile(buffer) as archive:
        return create_zip(
            {name: archive.read(name).replace(b"PLACEHOLDER", text.encode()) for name in archive.namelist()}
        )


OVERSIZED_FILES = {
    "a.txt.gz": lambda text: gzip.compress(text.encode(), 1),
    "a.csv.gz": lambda text: gzip.compress(f"text\n{text}\n".encode(), 1),
    "lines.zip": lambda text: create_zip({"a.csv": 'text\n"{}"\n'.format(text.replace("w" * 99, "w" * 98 + "\n"))}),
    "a.jsonl": lambda text: json.dumps({"text": text}),
    "a.json": lambda text: json.dumps([{"text": text}]),
    "a.parquet": lambda text: pd.DataFrame({"text": [text]}).to_parquet(),
    "a.xlsx": create_workbook,
    "a.docx": lambda text: create_docx(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_an_oversized_document_is_refused_before_it_is_loaded(tmp_path, name):
    length = 20_000_000
    path = write_file(tmp_path, name, OVERSIZED_FILES[name]("w" * length))
    list(read_documents([write_file(tmp_path / "small", name, OVERSIZED_FILES[name]("w"))]))  # Import the reader.
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=f"limit is 1,000 characters.*{name}.*--max-characters"):
            list(read_documents([path], ReadOptions(max_characters=1000)))
        assert tracemalloc.get_traced_memory()[1] < length / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_reading_continues_after_a_row_that_is_too_large_to_load(tmp_path, name):
    frame = pd.DataFrame({"text": ["Before.", ('Say "yes", ' * 9 + "\n") * 15_000, "After."]})
    writers = {
        "a.csv": lambda: frame.to_csv(index=False),
        "a.jsonl": lambda: frame.to_json(orient="records", lines=True),
        "a.parquet": frame.to_parquet,
    }
    before, error, after = read_with_errors(write_file(tmp_path, name, writers[name]()), max_characters=10)
    assert (before[1], after[1]) == ("Before.", "After.") and "limit is 10 characters" in error[1]
    assert after[0] == f"{name}:{4 if name == 'a.csv' else 3}"


def test_a_huge_parquet_cell_among_short_ones_is_not_decompressed(tmp_path):
    frame = pd.DataFrame({"text": ["Short."] * 199 + ["w" * 20_000_000]})
    path = write_file(tmp_path, "a.parquet", frame.to_parquet(compression="zstd", row_group_size=100))
    *documents, (_, error) = read_with_errors(path, max_characters=1000)
    assert len(documents) == 100 and "rows 101 to 200" in error and "--max-characters" in error


def test_a_text_at_the_limit_is_accepted_however_it_is_escaped(tmp_path):
    text = "\U0001f600" * 200_000
    path = write_file(tmp_path, "a.jsonl", json.dumps({"text": text}))
    assert read_with_errors(path, max_characters=len(text)) == [("a.jsonl:1", text)]
