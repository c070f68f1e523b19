"""Infer the task and the label names from the label values, and encode the values as targets."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from ..problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from .errors import DataError, format_names
from .label_cells import NUMBER, LabelValue
from .rows import Row

TASKS = {"single-label": SINGLE_LABEL, "multi-label": MULTI_LABEL, "regression": REGRESSION}
MAX_INTEGER_CLASSES = 20
FORMATTED_NUMBER = re.compile(
    r"""[-+−(]?\ ?(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3}\ )?\ ?[-+−]?
    (?P<digits>\d{1,3}(?:[,.'’\ ]\d{2,3})*[,.'’\ ]\d{3}(?:[.,]\d+)?|\d*[.,]\d+|\d+)
    \ ?(?:[-%‰$€£¥₹]|[^\W\d]{1,3}|/\ ?\d+)?\)?""",
    re.VERBOSE,
)
"""A number as a spreadsheet displays it: with a currency, a percent sign, a unit or grouped digits."""


def _check_separators(first_rows: Mapping[str, Row], listed_names: set[str]) -> None:
    """Refuse a value that could be one label or several."""
    known_names = listed_names | set(first_rows)
    part_counts = Counter(part for value in first_rows for part in {p.strip() for p in re.split("[;|]", value)})
    for value, row in first_rows.items():
        if re.fullmatch(r"-?\d+,\d+", value):
            raise DataError(
                f'{row.location}: "{value}" could be a number or two labels. Write numbers with a decimal point, or '
                'pass --label-separator "," or --task single-label.'
            )
        for separator in ";|, ":
            if len(parts := [part.strip() for part in value.split(separator)]) == 1:
                continue
            has_known_part = separator != " " and any(part in known_names for part in parts)
            has_shared_part = separator in ";|" and any(part_counts[part] > 1 for part in parts)
            if has_known_part or has_shared_part or all(map(NUMBER.fullmatch, parts)):
                raise DataError(
                    f'{row.location}: "{value:.60}" could be one label or several. '
                    f'Pass --label-separator "{separator}" or --task single-label.'
                )


def _check_formatted_numbers(first_rows: Mapping[str, Row]) -> None:
    """Refuse quantities such as `1.5%` or `1,200.50`, each of which would become a class."""
    matches = [match for value in first_rows if (match := FORMATTED_NUMBER.fullmatch(value))]
    formatted = [match[0] for match in matches if not NUMBER.fullmatch(match[0])]
    is_quantity = len(matches) > MAX_INTEGER_CLASSES or not all(match["digits"].isdigit() for match in matches)
    if formatted and is_quantity and 2 * len(matches) > len(first_rows):
        value = formatted[0]
        hint = ' or --label-separator ","' if re.fullmatch(r"\d+,\d+", value) else ""
        raise DataError(
            f'{first_rows[value].location}: "{value}" could be a number or a label name. For regression, write plain '
            f"numbers such as 1200.5, with no unit or digit grouping. Otherwise pass --task single-label{hint}."
        )


def _check_equal_numbers(fractions: Sequence[str], first_rows: Mapping[str, Row]) -> None:
    """Refuse codes such as `1.1` and `1.10`, which regression would merge."""
    spellings: dict[float, str] = {}
    for value in fractions:
        if (other := spellings.setdefault(float(value), value)) != value:
            raise DataError(
                f'{first_rows[value].location}: "{value}" and "{other}" are one number but two label names. '
                "Pass --task single-label or --task regression."
            )


def infer_problem_type(rows: Sequence[Row], values: Sequence[LabelValue]) -> str:
    """Lists mean multi-label, fractions regression, and other values classes. Ambiguous values are an error."""
    first_rows: dict[str, Row] = {}
    for row, value in zip(rows, values, strict=True):
        if value and isinstance(value, str):
            first_rows.setdefault(value, row)
    max_class_count = max(MAX_INTEGER_CLASSES, len(values) // 10)
    _check_formatted_numbers(first_rows)
    _check_separators(first_rows, {name for value in values if isinstance(value, list) for name in value})
    if any(isinstance(value, list) for value in values):
        return MULTI_LABEL
    numbers = [value for value in first_rows if NUMBER.fullmatch(value)]
    is_numeric = 2 * len(numbers) > len(first_rows)
    if is_numeric and (fractions := [value for value in numbers if not float(value).is_integer()]):
        _check_equal_numbers(fractions, first_rows)
        return REGRESSION
    if is_numeric and len(numbers) > max_class_count:
        raise DataError(
            f"{rows[0].source} has {len(numbers)} distinct integers as labels. "
            "Pass --task regression or --task single-label."
        )
    return SINGLE_LABEL


def _list_names(value: LabelValue) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def collect_label_names(rows: Sequence[Row], values: Sequence[LabelValue]) -> list[str]:
    """The distinct labels, sorted, with numbers first and in numeric order."""
    spellings: dict[str, str] = {}
    for row, value in zip(rows, values, strict=True):
        for name in _list_names(value):
            if (other := spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
                raise DataError(f'{row.location}: the label "{name}" is also written "{other}". Use one spelling.')
    return sorted(spellings.values(), key=lambda name: (float(name) if NUMBER.fullmatch(name) else math.inf, name))


def _get_only_name(row: Row, value: LabelValue) -> str:
    if len(names := _list_names(value)) != 1:
        raise DataError(f"{row.location} has {len(names) or 'no'} labels. Give it one, or remove the row.")
    return names[0]


def _parse_number(row: Row, value: LabelValue) -> float:
    name = _get_only_name(row, value)
    if not NUMBER.fullmatch(name) or abs(float(name)) > float(np.finfo(np.float32).max):
        raise DataError(
            f'{row.location}: "{name:.60}" is not a number. Write a plain, finite number such as 1200.5, '
            "or pass --task single-label."
        )
    return float(name)


@dataclass(frozen=True)
class Task:
    problem_type: str
    names: list[str]
    """The label names by id or, in regression, the name of the target."""

    def __str__(self) -> str:
        task_name = next(name for name, problem_type in TASKS.items() if problem_type == self.problem_type)
        if self.problem_type == REGRESSION:
            return task_name
        return f"{task_name}, {len(self.names)} labels: {format_names(self.names)}"

    def encode_targets(self, rows: Sequence[Row], values: Sequence[LabelValue], fix: str = "Correct it") -> np.ndarray:
        """`[row_count]` label ids or numbers, or `[row_count, label_count]` zeros and ones.

        Args:
            fix: The advice that ends the error for an unknown label.
        """
        label_ids = {name.casefold(): index for index, name in enumerate(self.names)}
        label_ids |= {name: index for index, name in enumerate(self.names)}

        def get_label_id(row: Row, name: str) -> int:
            if (label_id := label_ids.get(name, label_ids.get(name.casefold()))) is None:
                raise DataError(
                    f'{row.location}: unknown label "{name:.60}"; the labels are {format_names(self.names)}. {fix}.'
                )
            return label_id

        pairs = zip(rows, values, strict=True)
        if self.problem_type == REGRESSION:
            return np.array([_parse_number(row, value) for row, value in pairs], dtype=np.float32)
        if self.problem_type == SINGLE_LABEL:
            return np.array([get_label_id(row, _get_only_name(row, value)) for row, value in pairs], dtype=np.int64)
        targets = np.zeros((len(rows), len(self.names)), dtype=np.float32)
        for index, (row, value) in enumerate(pairs):
            targets[index, [get_label_id(row, name) for name in _list_names(value)]] = 1
        return targets
