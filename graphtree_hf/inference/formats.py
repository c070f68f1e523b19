"""Format predictions as JSON Lines or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..terminal_text import escape_control_characters

FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)\s*[=+\-@]")
"""Text that a spreadsheet would evaluate. A signed number is not a formula."""


class JsonLinesFormat:
    header = ""

    def format_row(self, prediction: Mapping[str, Any]) -> str:
        return json.dumps(prediction, default=str) + "\n"


class CsvFormat:
    """A table with the columns of `template`, whichever fields each prediction has."""

    def __init__(self, template: Mapping[str, Any], is_terminal: bool = False) -> None:
        self.columns, self.is_terminal = list(flatten_prediction(template)), is_terminal
        self.header = self._format_cells(self.columns)

    def format_row(self, prediction: Mapping[str, Any]) -> str:
        cells = flatten_prediction(prediction)
        return self._format_cells(cells.get(column) for column in self.columns)

    def _format_cells(self, values: Iterable[Any]) -> str:
        line = io.StringIO()
        # Quoting all text keeps a cell whole in spreadsheets that also split at semicolons or tabs.
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(self._format_cell, values))
        return line.getvalue()

    def _format_cell(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        text = "; ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
        text = escape_control_characters(text) if self.is_terminal else text
        return "'" + text if FORMULA.match(text) else text


def flatten_prediction(prediction: Mapping[str, Any]) -> dict[str, Any]:
    """Expand `scores` to the columns `score LABEL`, and a list of objects such as `top` to `top 1 label` and so on."""
    cells: dict[str, Any] = {}
    for name, value in prediction.items():
        if name == "scores":
            cells |= {f"score {label}": score for label, score in value.items()}
        elif name != "id" and isinstance(value, list) and value and isinstance(value[0], dict):
            cells |= {f"{name} {rank} {key}": item[key] for rank, item in enumerate(value, 1) for key in item}
        else:
            cells[name] = value
    return cells
