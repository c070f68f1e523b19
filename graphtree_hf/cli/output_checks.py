"""Check an output path before any slow work."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..inference.generated_files import is_replaceable


def check_output_path(path: Path, flag: str, inputs: Sequence[str]) -> None:
    """Raise unless `path` can be written and is none of `inputs`."""
    if path.is_dir():
        raise IsADirectoryError(f"{flag} {path} is a directory. Pass a file name.")
    if path.exists() and not path.is_file():  # A device or a pipe.
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The directory {path.parent} does not exist. Create it, or choose another {flag}.")
    if not os.access(path.resolve().parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"{path} is not writable. Choose another {flag}.")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise FileExistsError(f"{path} is also an input. Choose another {flag}.")


def check_generated_file_path(path: Path, flag: str, inputs: Sequence[str], overwrite: bool) -> None:
    """The same for a page or a plot, which replaces an earlier one without `overwrite`."""
    check_output_path(path, flag, inputs)
    if not overwrite and not is_replaceable(path):
        raise FileExistsError(
            f"{path} already exists, and graphtree did not write it. Choose another {flag}, or pass --overwrite."
        )
