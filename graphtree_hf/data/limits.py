"""Apply `ReadOptions.max_characters` while reading, before a document is in memory."""

import zipfile
from collections.abc import Iterable, Iterator
from typing import IO
from xml.parsers import expat

from .errors import DataError, create_length_error
from .options import ReadOptions

FRAGMENT_LENGTH = 2**16
OTHER_COLUMNS_LENGTH = 2**20
MARKUP_BYTES_PER_CHARACTER = 4
ATTACHMENT_BYTES = 2**25


def get_row_limit(options: ReadOptions, max_escape_length: int) -> int:
    """The encoded size past which a row is not loaded, in a format that may write a character as several."""
    return max_escape_length * options.max_characters + OTHER_COLUMNS_LENGTH


def check_markup_size(byte_count: int, source: str, options: ReadOptions) -> None:
    if byte_count > (limit := MARKUP_BYTES_PER_CHARACTER * options.max_characters + ATTACHMENT_BYTES):
        raise DataError(f"{source} has over {limit:,} bytes of markup. Raise the limit with --max-characters.")


def read_markup(file: IO[bytes], source: str, options: ReadOptions) -> bytes:
    content = bytearray()
    while block := file.read(FRAGMENT_LENGTH):
        content += block
        check_markup_size(len(content), source, options)
    return bytes(content)


def read_fragments(file: IO[str]) -> Iterator[str]:
    """The lines of `file`, each long one in several fragments."""
    return iter(lambda: file.readline(FRAGMENT_LENGTH), "")


def join_text(parts: Iterable[str], source: str, options: ReadOptions) -> str:
    """Concatenate `parts`, and stop consuming them once they exceed `max_characters`."""
    accepted, length = [], 0
    for part in parts:
        if (length := length + len(part)) > options.max_characters:
            raise create_length_error(source, options)
        accepted.append(part)
    return "".join(accepted)


def _is_line_end(fragment: str) -> bool:
    # A full fragment may end between the two characters of a CRLF.
    return fragment.endswith("\n") or (fragment.endswith("\r") and len(fragment) < FRAGMENT_LENGTH)


class RowTooLongError(Exception):
    """Raised by `LineReader`. After `skip_row`, iteration continues at the next row."""


class LineReader:
    """An iterator over lines that raises `RowTooLongError` when the lines since `end_row` exceed `limit`."""

    def __init__(self, fragments: Iterator[str], limit: int, has_quoted_cells: bool = False) -> None:
        self.fragments, self.limit, self.has_quoted_cells = fragments, limit, has_quoted_cells
        self.end_row()

    def end_row(self) -> None:
        self.row_length, self.is_in_quotes, self.is_at_line_end = 0, False, True

    def skip_row(self) -> None:
        while self.is_in_quotes or not self.is_at_line_end:
            if not self._read_fragment():
                break
        self.end_row()

    def _read_fragment(self) -> str:
        fragment = next(self.fragments, "")
        self.row_length += len(fragment)
        self.is_in_quotes ^= self.has_quoted_cells and fragment.count('"') % 2 == 1
        self.is_at_line_end = _is_line_end(fragment)
        return fragment

    def __iter__(self) -> "LineReader":
        return self

    def __next__(self) -> str:
        parts = []
        while fragment := self._read_fragment():
            if self.row_length > self.limit:
                raise RowTooLongError
            parts.append(fragment)
            if self.is_at_line_end:
                break
        if not parts:
            raise StopIteration
        return "".join(parts)


def open_office_archive(file: IO[bytes], source: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise DataError(
            f"{source} cannot be read: it is encrypted, damaged or in another format. Save a copy without a password."
        ) from None


def has_long_xml_text(archive: zipfile.ZipFile, max_characters: int, unit_tags: tuple[str, ...] = ()) -> bool:
    """Whether an XML member has over `max_characters` of text: in one of the elements `unit_tags`, or else in all.

    The Office libraries load a member's strings at once, so large members are first streamed through this count.
    """
    length = 0

    def count_text(text: str) -> None:
        nonlocal length
        if (length := length + len(text)) > max_characters:
            raise RowTooLongError

    def end_element(tag: str) -> None:
        nonlocal length
        if tag.rpartition(":")[2] in unit_tags:
            length = 0

    for member in archive.infolist():
        if member.filename.endswith(".xml") and member.file_size > max_characters + OTHER_COLUMNS_LENGTH:
            length, parser = 0, expat.ParserCreate()
            parser.CharacterDataHandler, parser.EndElementHandler = count_text, end_element
            try:
                with archive.open(member) as file:
                    parser.ParseFile(file)
            except RowTooLongError:
                return True
    return False
