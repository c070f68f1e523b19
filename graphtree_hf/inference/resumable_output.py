"""An output file that appears only when complete, and that an interrupted job can continue.

Rows accumulate in `FILE.partial`. For each row, `FILE.partial.index` has a digest of the job, the document and the
row's bytes. A repeated job keeps the longest prefix of rows whose digests still match, so a changed model, setting or
document, or a truncated write, is computed again from that row on.
"""

import hashlib
import logging
import os
import shutil
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)

INDEX_ENTRY = struct.Struct("<I?16s")
"""A row's length in bytes, whether it records an error, and its digest."""


def get_partial_path(path: Path) -> Path:
    target = path.resolve() if path.is_symlink() else path
    return target.with_name(f"{target.name}.partial")


class ResumableOutput:
    """Call `skip_completed` once, then `write_row` for each remaining document."""

    def __init__(self, rows: IO[bytes], index: IO[bytes], job_digest: str, header: bytes) -> None:
        self.rows, self.index, self.job_digest, self.header = rows, index, job_digest, header
        self.row_count = self.error_count = 0

    def skip_completed(self, documents: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        """Consume the documents whose rows are already written, and return the others."""
        remaining: Iterator[tuple[Any, Any]] = iter(documents)
        self.index.seek(0)
        self.rows.seek(0)
        has_header = self.rows.read(len(self.header)) == self.header
        end_offset = len(self.header) if has_header else 0
        while has_header and len(entry := self.index.read(INDEX_ENTRY.size)) == INDEX_ENTRY.size:
            if (document := next(remaining, None)) is None:
                break
            length, is_error, digest = INDEX_ENTRY.unpack(entry)
            if digest != self._compute_digest(*document, self.rows.read(length)):
                remaining = chain([document], remaining)
                break
            end_offset += length
            self.row_count += 1
            self.error_count += is_error

        if self.row_count:
            logger.info(f"Resuming after row {self.row_count:,} of {self.rows.name}.")
        if discarded_count := self.index.seek(0, os.SEEK_END) // INDEX_ENTRY.size - self.row_count:
            logger.warning(
                f"Discarding {discarded_count:,} rows of {self.rows.name}: the model, settings or documents differ."
            )
        for file, size in ((self.index, self.row_count * INDEX_ENTRY.size), (self.rows, end_offset)):
            file.truncate(size)
            file.seek(size)
        if not has_header:
            self.rows.write(self.header)
        return remaining

    def write_row(self, document_id: Any, document: Any, row: str, is_error: bool) -> None:
        data = row.encode(errors="backslashreplace")
        self.rows.write(data)
        self.rows.flush()
        self.index.write(INDEX_ENTRY.pack(len(data), is_error, self._compute_digest(document_id, document, data)))
        self.index.flush()
        self.row_count += 1
        self.error_count += is_error

    def _compute_digest(self, document_id: Any, document: Any, row: bytes) -> bytes:
        return hashlib.blake2b(ascii((self.job_digest, document_id, document, row)).encode(), digest_size=16).digest()


@contextmanager
def _lock_output(path: Path, lock_path: Path) -> Iterator[None]:
    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"Another process is writing {path}. Wait for it, or choose another --output.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file; there, releasing the lock deletes it.
            lock_path.unlink()
        lock.release()


def check_not_replaced(path: Path, overwrite: bool) -> None:
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} already exists. Choose another --output, or pass --overwrite.")


@contextmanager
def open_resumable_output(path: Path, job_digest: str, header: bytes, overwrite: bool) -> Iterator[ResumableOutput]:
    """Lock `path`, yield its partial output, and rename that to `path` if the block raises no exception.

    An exception gets a note that names the partial file, if that has any rows.

    Args:
        job_digest: Identifies the model and every setting that affects a row.
        header: The bytes before the first row.
    """
    partial_path = get_partial_path(path)
    index_path = Path(f"{partial_path}.index")
    with _lock_output(path, Path(f"{partial_path}.lock")):
        check_not_replaced(path, overwrite)
        if partial_path.exists() and not index_path.exists():
            raise FileExistsError(
                f"{partial_path} exists without {index_path.name}, so it is not an interrupted run. "
                "Move it, or choose another --output."
            )
        try:
            with ExitStack() as stack:
                index, rows = (stack.enter_context(name.open("a+b")) for name in (index_path, partial_path))
                if path.exists():
                    shutil.copymode(path, partial_path)
                    partial_path.chmod(partial_path.stat().st_mode | 0o600)
                yield ResumableOutput(rows, index, job_digest, header)
                rows.flush()
                os.fsync(rows.fileno())
            check_not_replaced(path, overwrite)
            partial_path.replace(path.resolve())
        except BaseException as error:
            if row_count := index_path.exists() and index_path.stat().st_size // INDEX_ENTRY.size:
                error.add_note(f"The first {row_count:,} rows are in {partial_path}. Repeat the command to resume.")
            else:
                partial_path.unlink(missing_ok=True)
                index_path.unlink(missing_ok=True)
            raise
        index_path.unlink()
