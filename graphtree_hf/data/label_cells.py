"""Find the label columns, and parse their cells into label names."""

import ast
import math
import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from .errors import DataError, format_names
from .options import ReadOptions
from .rows import UNLABELLED, Row, is_same_name

FLAGS = {"0": False, "1": True, "false": False, "true": True}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
COLLECTION = re.compile(
    r"""\[(\s*['"\d].*|.*,.*|\s*)\] | \((.*,.*|\s*)\) | \{(\s*['"\d].*|.*,.*|\s*)\} | set\(\)""", re.DOTALL | re.VERBOSE
)

LabelValue = str | list[str]
"""A row's label, `""` if it has none, or its list of labels."""


def _format_label(value: Any) -> str:
    """A label as text. An integer is the same label whether a program wrote it as 1 or as 1.0."""
    if value is None or value is UNLABELLED or (isinstance(value, float) and math.isnan(value)):
        return ""
    return re.sub(r"^(-?(?:0|[1-9]\d*))\.0$", r"\1", " ".join(normalize("NFC", str(value)).split()))


def _parse_collection(cell: str, row: Row) -> Any:
    """A list, tuple or set as Python prints it, or an array as NumPy prints it, without commas."""
    is_numeric = not re.search("['\"]", cell)
    item_gap = r"(?<=[\w.])\s+(?=[-\w.])" if is_numeric else r"(?<=[^,\[({\s]['\"])\s+(?=['\"])"
    source = re.sub(item_gap, ", ", cell)
    try:
        value = ast.literal_eval(
            re.sub(r"\b(true|false)\b", lambda flag: flag[0].title(), source) if is_numeric else source
        )
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise DataError(f'{row.location}: {cell!r:.60} is not a list of labels. Write it as ["a", "b"].') from None
    if isinstance(value, set):
        return sorted(value, key=str)
    return list(value) if isinstance(value, tuple) or value == {} else value


def _parse_cell(cell: Any, row: Row, separator: str | None) -> LabelValue:
    if isinstance(cell, str) and COLLECTION.fullmatch(cell.strip()) and (not separator or separator == ","):
        cell = _parse_collection(cell.strip(), row)
    elif isinstance(cell, str) and separator:
        cell = cell.split(separator)
    if any(isinstance(item, dict | list | tuple) for item in (cell if isinstance(cell, list) else [cell])):
        raise DataError(f"{row.location}: {cell!r:.60} is not a label. Use a name, a number or a list of them.")
    if not isinstance(cell, list):
        return _format_label(cell)
    if any(isinstance(item, float) and math.isfinite(item) and not item.is_integer() for item in cell):
        raise DataError(
            f"{row.location}: {cell!r:.60} is a list of fractions. Soft labels and several regression targets are not "
            "supported. Write 0 or 1 for each label or, if the numbers are label names, put them in quotes."
        )
    return [name for item in cell if (name := _format_label(item))]


def find_label_columns(first_row: Row, options: ReadOptions) -> list[str]:
    """The one column of labels, or the 0/1 column of each label."""
    if options.label_columns:
        return list(options.label_columns)
    if columns := [column for name in ("label", "labels") if (column := first_row.find_column(name))]:
        if len(columns) > 1:
            raise DataError(
                f"{first_row.source} has the columns {format_names(columns)}. Pass --label-column with one."
            )
        return columns
    columns = _list_other_columns(first_row, options)
    if len(columns) > 1 and all(_format_label(first_row.cells[name]).lower() in (*FLAGS, "") for name in columns):
        return columns
    return ["label"]


def _list_other_columns(row: Row, options: ReadOptions) -> list[str]:
    """The columns other than the text and the id."""
    names = (options.text_column, options.id_column or "id")
    return [column for column in row.cells if not any(is_same_name(column, name) for name in names)]


def is_marked_unlabelled(row: Row, columns: Sequence[str]) -> bool:
    return any((name := row.find_column(column)) and row.cells[name] is UNLABELLED for column in columns)


def has_labels(rows: Sequence[Row], columns: Sequence[str], options: ReadOptions, is_minus_one_a_class: bool) -> bool:
    """False if the label `columns` are absent, or every cell in them is empty or a placeholder."""
    if not any(row.find_column(column) for row in rows for column in columns):
        # Labels under the other usual name are a mistake to report, which parsing the cells does.
        return any(rows[0].find_column(name) for name in ("label", "labels"))
    placeholders = {""} | (set() if is_minus_one_a_class else {"-1"}) | ({"0"} if len(columns) > 1 else set())
    for row in rows:
        for column in filter(None, map(row.find_column, columns)):
            value = _parse_cell(row.cells[column], row, options.label_separator)
            if not placeholders.issuperset(value if isinstance(value, list) else [value]):
                return True
    return False


def parse_label_cells(rows: Sequence[Row], columns: Sequence[str], options: ReadOptions) -> list[LabelValue]:
    if len(columns) == 1:
        return [_parse_cell(row.get_cell(columns[0], "--label-column"), row, options.label_separator) for row in rows]

    def is_set(row: Row, column: str) -> bool:
        if (flag := _format_label(row.get_cell(column, "--label-column"))).lower() not in FLAGS:
            raise DataError(f'{row.location}: "{column}" is "{flag:.40}". Put 0 or 1 there, or pass --label-column.')
        return FLAGS[flag.lower()]

    return [[column for column in columns if is_set(row, column)] for row in rows]


def _is_flag_list(value: LabelValue) -> bool:
    return isinstance(value, list) and all(item.lower() in FLAGS for item in value)


def get_multi_hot_width(rows: Sequence[Row], values: Sequence[LabelValue], label_count: int | None = None) -> int:
    """The length of the lists if `values` are multi-hot vectors such as `[0, 1, 1]`, or 0 if they name their labels.

    Args:
        rows, values: Of the whole data set, so that all of its splits are interpreted alike.
        label_count: The model's number of labels, if there is a model already.
    """
    width = len(values[0])
    is_rectangular = width > 1 and all(isinstance(value, list) and len(value) == width for value in values)
    repeating = [
        (row, value)
        for row, value in zip(rows, values, strict=True)
        if isinstance(value, list) and len(set(value)) < len(value)
    ]
    if is_rectangular and all(map(_is_flag_list, values)):
        if repeating or label_count is None:
            return width
        if label_count == width and all(value == values[0] for value in values):
            raise DataError(
                f"{rows[0].source}: every row has [{', '.join(values[0])}], which could be label names or a 0/1 flag "
                "for each label. Use a 0/1 column for each label, or add a row with other labels."
            )
        return width if label_count == width else 0
    for row, value in repeating:
        if _is_flag_list(value) or (is_rectangular and all(map(NUMBER.fullmatch, value))):
            raise DataError(
                f"{row.location}: [{', '.join(value):.60}] repeats a label. In every split, write either the names "
                "of a row's labels or lists of one length with 0 or 1 for each label."
            )
    return 0


def decode_multi_hot(values: Sequence[LabelValue]) -> list[LabelValue]:
    """Name the labels of multi-hot vectors by their indices."""
    return [[str(index) for index, flag in enumerate(value) if FLAGS[flag.lower()]] for value in values]
