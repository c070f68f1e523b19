"""Read one sheet of an Excel workbook as a stream."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from .errors import DataError, create_length_error, format_names
from .limits import has_long_xml_text, open_office_archive
from .options import ReadOptions
from .rows import Row, is_same_name
from .tables import find_header_index, read_table_rows

EXCEL_CELL_LIMIT = 32_767


def _format_cell(cell: Any) -> str:
    if cell.value is None or cell.data_type == "e":  # An error value, such as #N/A, is neither a text nor a label.
        return ""
    if isinstance(cell.value, float) and cell.value.is_integer():
        return str(int(cell.value))
    return unescape(str(cell.value))


def _read_records(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write a range that omits rows.
    return ([_format_cell(cell) for cell in cells] for cells in sheet.iter_rows())


def _select_sheet(sheets: list[Any], source: str, options: ReadOptions) -> Any:
    if options.sheet:
        matches = [sheet for sheet in sheets if is_same_name(sheet.title, options.sheet)]
    else:
        matches = [sheet for sheet in sheets if find_header_index(_read_records(sheet), options) is not None]
        matches = matches or sheets[:1]
    if len(matches) != 1:
        titles = format_names(sheet.title for sheet in matches or sheets)
        raise DataError(f"{source} has the sheets {titles}. Pass --sheet with one of them.")
    return matches[0]


def _is_truncated(text: str) -> bool:
    """Excel counts UTF-16 code units. openpyxl counts code points, and the CRs in its count do not survive XML."""
    if not EXCEL_CELL_LIMIT // 2 <= len(text) <= EXCEL_CELL_LIMIT:
        return False
    code_unit_count = len(text.encode("utf-16-le", "surrogatepass")) // 2
    return EXCEL_CELL_LIMIT in (len(text), code_unit_count, len(text) + text.count("\n"))


def read_workbook_rows(file: IO[bytes], source: str, options: ReadOptions) -> Iterator[Row]:
    # "si" is a shared string and "c" a cell.
    if has_long_xml_text(open_office_archive(file, source), max(options.max_characters, 2**20), ("si", "c")):
        raise create_length_error(f"in a cell of {source}", options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles, which are not read.
        workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        records = _read_records(_select_sheet(workbook.worksheets, source, options))
        for row in read_table_rows(records, source, options, pad_short_rows=True):
            if not row.error and _is_truncated(row.get_cell(options.text_column, "--text-column")):
                message = (
                    f"{row.location}: Excel cut the text at its limit of {EXCEL_CELL_LIMIT:,} characters a cell. "
                    "Export the whole texts from their source as CSV, JSON Lines or Parquet."
                )
                row = row._replace(error=DataError(message))
            yield row
