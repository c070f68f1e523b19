"""Read the rows of one file or stream with the reader for its format."""

import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain, islice
from typing import IO

from .arrow_rows import read_arrow_rows, read_parquet_rows
from .delimited import is_delimited_text, read_delimited_rows
from .errors import DataError, translate_errors
from .extraction import EXTRACTORS
from .json_rows import read_json_rows
from .limits import join_text, read_fragments
from .options import ReadOptions
from .paths import FORMATS, Entry, detect_format, open_decompressed
from .rows import Row, is_blank
from .tables import HEADER_SEARCH_ROWS
from .workbooks import read_workbook_rows

BINARY_TABLE_READERS = {"parquet": read_parquet_rows, "arrow": read_arrow_rows, "xlsx": read_workbook_rows}
BINARY_FORMATS = (*BINARY_TABLE_READERS, "pdf", "docx")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_text_rows(file: IO[bytes], source: str, options: ReadOptions, input_format: str | None) -> Iterator[Row]:
    """The rows of a text stream. Without `input_format`, its first lines tell a table from one document."""
    text_file = TextIOWrapper(file, encoding=options.encoding, newline="")
    try:
        fragments = read_fragments(text_file)
        if input_format is None:
            first_lines = list(islice(fragments, 1))
            if not JSON_START.match("".join(first_lines)):  # JSON Lines on a pipe must not wait for more lines.
                first_lines += islice(fragments, HEADER_SEARCH_ROWS)
            if JSON_START.match("".join(first_lines)):
                input_format = "jsonl"
            elif is_delimited_text(first_lines, source, options):
                input_format = "csv"
            fragments = chain(first_lines, fragments)
        if input_format == "jsonl":
            yield from read_json_rows(fragments, source, options)
        elif input_format == "csv":
            yield from read_delimited_rows(fragments, source, options)
        else:
            yield Row(source, None, {options.text_column: join_text(fragments, source, options)})
    finally:
        if not file.closed:
            text_file.detach()  # The caller owns `file`, which may be standard input.


def resolve_format(path: Entry, input_format: str | None = None) -> str:
    """The format to read `path` in. `input_format` overrides every suffix but those of binary formats."""
    detected_format = detect_format(path)
    file_format = detected_format if detected_format in BINARY_FORMATS else input_format or detected_format
    if file_format is None:
        raise DataError(f"{path} has an unsupported file type. Save it as one of {' '.join(FORMATS).strip()}.")
    return file_format


def read_file(path: Entry, options: ReadOptions, input_format: str | None = None) -> Iterator[Row]:
    """The rows of one file, compressed or not. A document file is one row."""
    source, file_format = str(path), resolve_format(path, input_format)
    with translate_errors(source), open_decompressed(path) as file:
        if file_format in BINARY_TABLE_READERS:
            yield from BINARY_TABLE_READERS[file_format](file, source, options)
        elif file_format in EXTRACTORS:
            if is_blank(text := EXTRACTORS[file_format](file, source, options)):
                raise DataError(f"{source} has no text. If it holds only images, run OCR on it first.")
            yield Row(source, None, {options.text_column: text})
        else:
            yield from read_text_rows(file, source, options, input_format if file_format == "text" else file_format)
