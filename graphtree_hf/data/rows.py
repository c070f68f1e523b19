"""One row of a table, or one document file, with its location."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..parsing.segmentation import replace_surrogates
from .errors import DataError, create_length_error, format_names
from .options import ReadOptions

UNLABELLED = object()
"""The cell value for a negative class id in a `ClassLabel` column, by which `datasets` marks an unlabelled row."""


def is_blank(text: str) -> bool:
    """Whether `text` consists only of whitespace and non-printing characters."""
    return not any(character.isprintable() and not character.isspace() for character in text)


def is_same_name(first: str, second: str) -> bool:
    return first.strip().casefold() == second.strip().casefold()


class Row(NamedTuple):
    source: str
    number: int | None
    """As a spreadsheet or an editor shows it. `None` for a file that is one document."""
    cells: Mapping[str, Any]
    error: DataError | None = None
    """Why this row could not be read. Readers yield such a row, and do not raise, where the next row is intact."""

    @property
    def location(self) -> str:
        return self.source if self.number is None else f"{self.source}, row {self.number}"

    @property
    def default_id(self) -> str:
        return self.source if self.number is None else f"{self.source}:{self.number}"

    def find_column(self, name: str) -> str | None:
        if name in self.cells:
            return name
        matches = [column for column in self.cells if is_same_name(column, name)]
        if len(matches) > 1:
            raise DataError(f"{self.source} has the columns {format_names(matches)}. Rename one.")
        return matches[0] if matches else None

    def get_cell(self, name: str, flag: str) -> Any:
        """The cell in column `name`. `flag` is the command-line flag that selects another column."""
        if (column := self.find_column(name)) is None:
            raise self.error or DataError(
                f'{self.location} has no column "{name}"; its columns are {format_names(self.cells)}. Pass {flag}.'
            )
        return self.cells[column]

    def get_text(self, options: ReadOptions) -> str:
        """The text cell. A list of strings is joined as paragraphs."""
        if self.error:
            raise self.error
        cell = self.get_cell(options.text_column, "--text-column")
        paragraphs = cell if isinstance(cell, list) else [cell]
        if not all(isinstance(paragraph, str) for paragraph in paragraphs):
            raise DataError(f"{self.location}: the text is {cell!r:.60}. Put a string there, or remove the row.")
        if len(text := "\n\n".join(paragraphs)) > options.max_characters:
            raise create_length_error(self.default_id, options)
        return replace_surrogates(text)

    def get_id(self, options: ReadOptions) -> Any:
        if self.number is not None and (options.id_column or self.find_column("id")):
            return self.get_cell(options.id_column or "id", "--id-column")
        return self.default_id


def create_oversized_row(source: str, number: int, options: ReadOptions) -> Row:
    """The placeholder for a row that was too large to load."""
    row = Row(source, number, {})
    return row._replace(error=create_length_error(row.default_id, options))
