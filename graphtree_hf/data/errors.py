"""The error that every reader raises, and the messages that readers share."""

import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from xml.parsers.expat import ExpatError

from .options import ReadOptions

# The XML parsers raise `SyntaxError`; PDFium, and `zipfile` for an encrypted member, raise `RuntimeError`.
LIBRARY_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    RuntimeError,
    SyntaxError,
    ExpatError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
)


class DataError(ValueError):
    """Input that cannot be read as it is. The message names the location and the fix."""


class MissingExtraError(DataError):
    """The format needs a library that is not installed. It is never recorded as one document's error."""


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    names = list(names)
    return ", ".join(f'"{name!s:.40}"' for name in names[:max_count]) + (", ..." if len(names) > max_count else "")


def create_length_error(document_name: str, options: ReadOptions) -> DataError:
    return DataError(
        f"The limit is {options.max_characters:,} characters, and document {document_name} exceeds it. "
        "Raise it with --max-characters."
    )


@contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Turn the errors of the libraries that read `source` into a one-line `DataError` that names it."""
    try:
        yield
    except DataError:
        raise
    except UnicodeDecodeError as error:
        raise DataError(
            f"{source} is not {error.encoding} text ({error}). Save it as UTF-8, or pass --encoding (cp1252, utf-16)."
        ) from None
    except LIBRARY_ERRORS as error:
        raise DataError(f"{source} cannot be read: {' '.join(str(error).split())}") from None
