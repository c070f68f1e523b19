"""Read JSON Lines and JSON arrays, one object at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Any

from .errors import DataError, create_length_error
from .limits import LineReader, RowTooLongError, get_row_limit
from .options import ReadOptions
from .rows import Row, create_oversized_row

MAX_ESCAPE_LENGTH = len(r"\ud83d\ude00")
SEPARATORS = re.compile(r"[\s,]*")
FIX = 'Write one object on each line, or an array such as [{"text": "..."}].'


def _create_row(value: Any, source: str, number: int) -> Row:
    if isinstance(value, dict):
        return Row(source, number, value)
    return Row(source, number, {}, DataError(f"{source}, row {number} is not a JSON object. {FIX}"))


def _create_syntax_error(error: Exception, source: str, number: int) -> DataError:
    return DataError(f"{source}, row {number} is not JSON ({getattr(error, 'msg', error)}). {FIX}")


def _read_lines(fragments: Iterator[str], source: str, options: ReadOptions) -> Iterator[Row]:
    lines = LineReader(fragments, get_row_limit(options, MAX_ESCAPE_LENGTH))
    for number in count(1):
        try:
            if (line := next(lines, None)) is None:
                return
        except RowTooLongError:
            yield create_oversized_row(source, number, options)
            lines.skip_row()
            continue
        lines.end_row()
        if line.isspace():
            continue
        try:
            row = _create_row(json.loads(line.removeprefix("\ufeff")), source, number)
        except (ValueError, RecursionError) as error:
            row = Row(source, number, {}, _create_syntax_error(error, source, number))
        yield row


def _read_values(fragments: Iterator[str], source: str, options: ReadOptions) -> Iterator[Row]:
    """The items of an array, or a sequence of objects that each span several lines."""
    decoder, limit = json.JSONDecoder(), get_row_limit(options, MAX_ESCAPE_LENGTH)
    buffer, offset, number, is_in_array = "", 0, 1, False

    def extend_buffer() -> bool:
        """Double the unparsed text, so that retrying a long value takes linear time. False at the end of the file."""
        nonlocal buffer, offset
        parts, added_length = [buffer[offset:]], 0
        if len(parts[0]) > limit:
            raise create_length_error(f"{source}:{number}", options)
        for fragment in fragments:
            parts.append(fragment)
            if (added_length := added_length + len(fragment)) > min(len(parts[0]), limit - len(parts[0])):
                break
        buffer, offset = "".join(parts), 0
        return added_length > 0

    while True:
        offset = SEPARATORS.match(buffer, offset).end()  # type: ignore[union-attr]
        if offset == len(buffer):
            if extend_buffer():
                continue
            if is_in_array:
                raise DataError(f'{source} is truncated: its array has no closing "]" after row {number - 1}.')
            return
        if buffer[offset] == ("]" if is_in_array else "["):
            is_in_array, offset = not is_in_array, offset + 1
            continue
        try:
            value, offset = decoder.raw_decode(buffer, offset)
        except json.JSONDecodeError as error:
            # Only an error in an open string or in the last token can be due to the end of the buffer.
            is_incomplete = error.msg.startswith("Unterminated") or len(buffer) - error.pos <= MAX_ESCAPE_LENGTH
            if is_incomplete and extend_buffer():
                continue
            raise _create_syntax_error(error, source, number) from None
        yield _create_row(value, source, number)
        number += 1


def _is_column_mapping(row: Row) -> bool:
    """Whether `row` is a whole table, as `DataFrame.to_json()` and `Dataset.to_dict()` write one."""
    lengths = {len(cell) if isinstance(cell, list | dict) else 0 for cell in row.cells.values()}
    return len(lengths) == 1 and min(lengths) > 1


def read_json_rows(fragments: Iterator[str], source: str, options: ReadOptions) -> Iterator[Row]:
    first_lines = []
    for fragment in fragments:
        first_lines.append(fragment)
        if not fragment.isspace():
            break
    start = "".join(first_lines).strip()
    read = _read_values if start.startswith("[") or start == "{" else _read_lines
    rows = read(chain(first_lines, fragments), source, options)
    first_rows = list(islice(rows, 1))
    if first_rows and not start.startswith("[") and ".jsonl" not in source and _is_column_mapping(first_rows[0]):
        first_rows += islice(rows, 1)
        if len(first_rows) == 1:
            raise DataError(f"{source} is one object of lists, not one object for each document. {FIX}")
    return chain(first_rows, rows)
