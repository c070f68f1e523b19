"""Options for reading. This module imports only the standard library, so that the command line can load it quickly."""

from collections.abc import Sequence
from dataclasses import dataclass

INPUT_FORMATS = ("text", "jsonl", "csv")
"""The values of `input_format`. `"csv"` covers every delimiter, and `"jsonl"` a JSON array too."""
ON_ERROR_MODES = ("stop", "record")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data set. Column names match regardless of case and surrounding whitespace."""

    text_column: str = "text"
    label_columns: Sequence[str] = ()
    """One column of labels, or a 0/1 column for each label. By default "label" or "labels", or else the others."""
    id_column: str | None = None
    """By default "id" if there is one, or else each row's file and row number."""
    label_separator: str | None = None
    """The delimiter between the labels in a cell that holds several."""
    encoding: str = "utf-8-sig"
    quotes: str | None = None
    """`"cell"` if quotes enclose cells, as by default, or `"text"` if they are ordinary characters."""
    sheet: str | None = None
    config_name: str | None = None
    """The configuration of a Hub data set."""
    max_characters: int = 10_000_000
    """The maximum length of a document. Reading stops as soon as a document exceeds it."""
