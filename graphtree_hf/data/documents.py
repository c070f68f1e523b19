"""Read unlabelled documents as a stream of `(id, text)`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal, overload

from .errors import DataError, MissingExtraError, translate_errors
from .extraction import EXTRACTORS
from .files import read_file, read_text_rows, resolve_format
from .options import INPUT_FORMATS, ON_ERROR_MODES, ReadOptions
from .paths import DOCUMENT_FORMATS, Entry, expand_archive, walk_files
from .rows import Row
from .sources import find_splits

STANDARD_INPUT = "standard input"


def _read_standard_input(options: ReadOptions, input_format: str | None) -> Iterator[Row]:
    with translate_errors(STANDARD_INPUT):
        yield from read_text_rows(sys.stdin.buffer, STANDARD_INPUT, options, input_format)


def _check_columns(rows: Iterator[Row], source: object, options: ReadOptions) -> Iterator[Row]:
    """Check now that there is a row and that it has the text and id columns. Returns all of `rows`."""
    if (first_row := next(rows, None)) is None:
        raise DataError(f"{source} is empty. It needs at least one document.")
    if not first_row.error:
        first_row.get_cell(options.text_column, "--text-column")
        first_row.get_id(options)
    return chain([first_row], rows)


def _read_path(path: Entry, options: ReadOptions, input_format: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    """The name and rows of the file `path`, or of each file in it if it is an archive."""

    def read_checked(file: Entry) -> Iterator[Row]:
        yield from _check_columns(read_file(file, options, input_format), file, options)

    try:
        files = list(walk_files(expand_archive(path)))
    except DataError:
        files = []
    return ((str(file), read_checked(file)) for file in files or [path])  # Reading a bad archive raises its error.


def _record_stream_error(source: str, rows: Iterator[Row]) -> Iterator[Row]:
    """`rows`, then a row for the error that ends them early, if one does."""
    last_number = None
    try:
        for row in rows:
            last_number = row.number
            yield row
    except MissingExtraError:
        raise
    except DataError as error:
        suffix = f" Nothing after row {last_number} was read." if last_number else ""
        yield Row(source, None, {}, DataError(f"{error}{suffix}"))


def _get_document_or_error(row: Row, options: ReadOptions) -> tuple[Any, str | DataError]:
    document_id = row.default_id
    try:
        document_id = row.get_id(options)
        return document_id, row.get_text(options)
    except DataError as error:
        return document_id, error


@overload
def read_documents(
    inputs: Sequence[str | Path],
    options: ReadOptions | None = ...,
    input_format: str | None = ...,
    on_error: Literal["stop"] = ...,
) -> Iterator[tuple[Any, str]]: ...
@overload
def read_documents(
    inputs: Sequence[str | Path], options: ReadOptions | None = ..., input_format: str | None = ..., on_error: str = ...
) -> Iterator[tuple[Any, str | DataError]]: ...
def read_documents(
    inputs: Sequence[str | Path],
    options: ReadOptions | None = None,
    input_format: str | None = None,
    on_error: str = "stop",
) -> Iterator[tuple[Any, str | DataError]]:
    """`(id, text)` from tables, document files, directories of them, Hub ids, and `"-"` for standard input.

    This call checks that each input exists and that each table has the columns. The rest is read on demand.

    Args:
        input_format: One of `INPUT_FORMATS`. By default the suffix decides or, for plain text, the first lines.
        on_error: `"stop"` raises `DataError`. `"record"` yields `(id, DataError)` in the position of a row or file
            that cannot be read, and continues. This call still raises for a table in `inputs` that does not open.
    """
    options = options or ReadOptions()
    if input_format not in (None, *INPUT_FORMATS):
        raise ValueError(f"input_format={input_format!r} is not one of {INPUT_FORMATS}.")
    if on_error not in ON_ERROR_MODES:
        raise ValueError(f"on_error={on_error!r} is not one of {ON_ERROR_MODES}.")

    def check_file(path: Entry, is_named_input: bool) -> None:
        """Open a file and close it again, as there may be thousands. Slow extraction is left for later."""
        if on_error == "record" and not is_named_input:
            return
        try:
            if (expanded := expand_archive(path)).is_dir():
                if not list(walk_files(expanded)):
                    raise DataError(f"{path} is empty. It needs at least one document.")
                return
            file_format = resolve_format(path, input_format)
        except DataError:
            if on_error == "record":
                return
            raise
        if file_format not in (DOCUMENT_FORMATS.values() if on_error == "record" else EXTRACTORS):
            _check_columns(read_file(path, options, input_format), path, options)

    streams: list[Iterator[tuple[str, Iterator[Row]]]] = []
    for name in [inputs] if isinstance(inputs, str | Path) else inputs:
        if name == "-":
            rows = _check_columns(_read_standard_input(options, input_format), STANDARD_INPUT, options)
            streams.append(iter([(STANDARD_INPUT, rows)]))
        elif (path := Path(name)).exists():
            if not (files := list(walk_files(path))):
                raise DataError(f"{name} is empty. It needs at least one document.")
            for file in files:
                if not isinstance(file, Path) or file.is_file():  # A pipe can be read only once.
                    check_file(file, is_named_input=file == path)
            streams.append(chain.from_iterable(_read_path(file, options, input_format) for file in files))
        else:
            rows = _check_columns(chain.from_iterable(find_splits(name, options).values()), name, options)
            streams.append(iter([(str(name), rows)]))

    sources = chain.from_iterable(streams)
    if on_error == "stop":
        return ((row.get_id(options), row.get_text(options)) for _, rows in sources for row in rows)
    return (_get_document_or_error(row, options) for source in sources for row in _record_stream_error(*source))
