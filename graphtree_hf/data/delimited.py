"""Read CSV and TSV. Every cell stays the string that was typed."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import Any

from .errors import DataError
from .limits import LineReader, RowTooLongError, get_row_limit
from .options import ReadOptions
from .rows import Row
from .tables import HEADER_SEARCH_ROWS, find_header_index, has_id_or_label_column, has_text_column, read_table_rows

DELIMITERS = ",;\t|"
COLUMN_NAME = re.compile(r"[^\W\d][\w -]{0,30}")


def _split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines]


def _detect_delimiter(first_lines: Sequence[str], source: str, options: ReadOptions) -> str:
    """The delimiter that gives the earliest and widest header."""

    def rank_delimiter(delimiter: str) -> tuple[bool, int, int, bool]:
        records = _split_lines(first_lines, delimiter)
        index = find_header_index(records, options)
        header = next(filter(None, records), []) if index is None else records[index]
        return index is not None, -(index or 0), len(header), delimiter == "\t" and ".tsv" in source

    return max(DELIMITERS, key=rank_delimiter)


def is_delimited_text(first_lines: Sequence[str], source: str, options: ReadOptions) -> bool:
    """Whether text with no table suffix, such as Excel's tab-delimited `.txt`, is a table. Raises if it may be one."""
    delimiter = _detect_delimiter(first_lines, source, options)
    records = [cells for cells in _split_lines(first_lines, delimiter) if any(cells)]
    index = find_header_index(records, options)
    if len(records) < (index or 0) + 2:
        return False
    header, *body = records[index or 0 :]
    names = [name.strip() for name in header if name.strip()]
    if not all(has_text_column([name], options) or COLUMN_NAME.fullmatch(name) for name in names):
        return False
    has_known_column = has_id_or_label_column(names, options)
    if index is not None and (has_known_column or (index == 0 and delimiter == "\t" and len(names) > 1)):
        return True
    is_rectangular = all(len(cells) == len(header) for cells in body)
    if (index == 0 and (is_rectangular or len(header) == 1)) or (
        len(names) > 1 and (has_known_column or (delimiter == "\t" and is_rectangular))
    ):
        raise DataError(
            f"{source} could be one document or a table with the header {delimiter.join(names)!r:.60}. "
            "Pass --input-format text or --input-format csv."
        )
    return False


def _contains_rows(cell: str, column_index: int, column_count: int, delimiter: str) -> bool:
    """Whether `cell` is what two stray quotes make of the unquoted rows between them."""
    lines = re.split(r"[\r\n]+", cell)
    if len(lines) == 1 or delimiter not in cell:
        return False
    expected_counts = [column_count - 1 - column_index, *[column_count - 1] * (len(lines) - 2), column_index]
    if [line.count(delimiter) for line in lines] != expected_counts:
        return False
    # In prose, whitespace follows a comma or semicolon, and a comma may group digits.
    is_prose = re.search(rf"{re.escape(delimiter)}\s", cell) or not re.search(
        rf"{re.escape(delimiter)}(?!(?<=\d,)\d{{3}}\b)", cell
    )
    return delimiter == "\t" or not is_prose


def _read_records(lines: LineReader, delimiter: str, source: str, options: ReadOptions) -> Iterator[list[str] | None]:
    quoting: Any = csv.QUOTE_MINIMAL if lines.has_quoted_cells else csv.QUOTE_NONE
    # Spaces are skipped only so that a quote after one still opens a cell.
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    is_quoting_known, is_below_header = options.quotes is not None, False
    for number in count(1):
        try:
            if (cells := next(reader, None)) is None:
                return
            if not is_quoting_known:
                if any(_contains_rows(cell, index, len(cells), delimiter) for index, cell in enumerate(cells)):
                    raise csv.Error("it seems to contain whole rows; if it should, pass --quotes cell")
                # A delimiter inside any other cell shows that the writer of this file quotes cells.
                is_quoting_known = is_below_header and any(delimiter in cell for cell in cells)
                is_below_header = is_below_header or has_text_column(cells, options)
        except RowTooLongError:
            yield None
            lines.skip_row()
        except csv.Error as error:
            raise DataError(
                f"{source}, row {number}: a quoted cell does not end where it should ({error}). Write each quote "
                "inside a cell twice, or pass --quotes text if no cell is quoted."
            ) from None
        else:
            lines.end_row()
            yield cells


def read_delimited_rows(fragments: Iterator[str], source: str, options: ReadOptions) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)  # This limit is global, so `LineReader` applies each reader's own.
    first_lines = list(islice(fragments, HEADER_SEARCH_ROWS))
    delimiter = _detect_delimiter(first_lines, source, options)
    limit = get_row_limit(options, max_escape_length=len('""'))
    lines = LineReader(chain(first_lines, fragments), limit, has_quoted_cells=options.quotes != "text")
    return read_table_rows(_read_records(lines, delimiter, source, options), source, options)
