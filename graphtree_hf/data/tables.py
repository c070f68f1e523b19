"""Find the header of a table whose records are lists of strings, and turn the records below it into rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from .errors import DataError, format_names
from .options import ReadOptions
from .rows import Row, create_oversized_row, is_same_name

HEADER_SEARCH_ROWS = 30
"""The header is one of this many first rows."""


def has_text_column(cells: Iterable[str], options: ReadOptions) -> bool:
    return any(is_same_name(cell, options.text_column) for cell in cells)


def has_id_or_label_column(cells: Iterable[str], options: ReadOptions) -> bool:
    names = ("label", "labels", options.id_column or "id", *options.label_columns)
    return any(is_same_name(cell, name) for cell in cells for name in names)


def find_header_index(records: Iterable[Sequence[str]], options: ReadOptions) -> int | None:
    """The index of the first record that names the text column."""
    candidates = enumerate(islice(records, HEADER_SEARCH_ROWS))
    return next((index for index, cells in candidates if has_text_column(cells, options)), None)


def _count_filled_cells(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _read_header(records: Iterator[list[str] | None], source: str, options: ReadOptions) -> tuple[int, list[str]]:
    """Consume `records` up to the header, and return its row number and cells."""
    widest_title: list[str] = []
    for number, cells in enumerate(islice(records, HEADER_SEARCH_ROWS), 1):
        if cells is None:
            raise DataError(f"{source}, row {number} is too long to be a header. Start the file with column names.")
        if has_text_column(cells, options):
            break
        widest_title = max(widest_title, cells, key=_count_filled_cells)
    else:
        if not widest_title:
            raise DataError(f"{source} is empty. It needs a header row and a row for each document.")
        columns = format_names(filter(None, widest_title))
        raise DataError(
            f'{source} has no column "{options.text_column}"; its columns are {columns}. Pass --text-column.'
        )
    header = [name.strip() for name in cells]
    names = [name for name in header if name]
    # A title as wide as the header may be the real header, and this row may be data.
    if _count_filled_cells(widest_title) >= max(len(names), 2) and not has_id_or_label_column(names, options):
        raise DataError(
            f'{source}, row {number} is the first to name a column "{options.text_column}". If it is the '
            "header, remove the rows above it; if not, pass --text-column."
        )
    if len(set(names)) < len(names):
        raise DataError(f"{source}, row {number} names a column twice: {format_names(names)}. Rename one.")
    return number, header


def read_table_rows(
    records: Iterator[list[str] | None], source: str, options: ReadOptions, pad_short_rows: bool = False
) -> Iterator[Row]:
    """The rows below the header. Titles and empty rows are skipped.

    Args:
        records: The cells of each row, or `None` for a row that was too large to load.
        pad_short_rows: Whether the format omits a row's trailing empty cells.
    """
    header_number, header = _read_header(records, source, options)
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in enumerate(records, header_number + 1):
        if cells is None:
            yield create_oversized_row(source, number, options)
            continue
        if not any(cell.strip() for cell in cells):
            continue
        if pad_short_rows:
            cells += [""] * (width - len(cells))
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            message = (
                f"{source}, row {number} has {len(cells)} cells under {width} columns. "
                "Name every column, and put quotes around a cell that contains the delimiter or a line break."
            )
            yield Row(source, number, {}, DataError(message))
        elif [cell.strip().lstrip("\ufeff") for cell in cells[:width]] == header[:width]:
            yield Row(source, number, {}, DataError(f"{source}, row {number} repeats the header. Remove it."))
        else:
            yield Row(source, number, {name: cell for name, cell in zip(header, cells, strict=False) if name})
