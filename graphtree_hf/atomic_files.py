"""Write a file so that it appears complete or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block raises no exception."""
    if Path(path).exists() and not Path(path).is_file():  # A device or a pipe, such as /dev/stdout.
        yield Path(path)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".graphtree-{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        if target.exists():
            temporary.touch()
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
