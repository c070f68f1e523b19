"""Replace the model in a directory so that it holds the whole old model or the whole new one at every instant.

No system call replaces several files at once, and the directory itself cannot be renamed: it may be a mount point or
the working directory, and it holds the user's other files. So each file briefly becomes a symbolic link through one
link to a directory, `current`, and a single rename switches that from the old files to the new ones.
"""

import errno
import os
from collections.abc import Collection
from pathlib import Path

from .checkpoints import MODEL_FILES, remove_files

CURRENT_LINK, TEMPORARY_LINK = ".current-model", ".temporary-link"
OLD_DIRECTORY, NEW_DIRECTORY = ".old-model", ".new-model"


def _replace_with_link(path: Path, target: Path, work_directory: Path) -> None:
    temporary = work_directory / TEMPORARY_LINK
    temporary.symlink_to(target)
    temporary.replace(path)


def resolve_links(work_directory: Path) -> None:
    """Replace the links with the files of the current model. This also completes an interrupted replacement."""
    for path in list(work_directory.parent.iterdir()):
        if path.is_symlink() and path.readlink() == Path(work_directory.name, CURRENT_LINK, path.name):
            if path.exists():
                path.resolve().replace(path)
            else:
                path.unlink()
    for name in (CURRENT_LINK, TEMPORARY_LINK):
        (work_directory / name).unlink(missing_ok=True)
    remove_files(work_directory / OLD_DIRECTORY, ["*"])


def replace_model(work_directory: Path, file_names: Collection[str]) -> None:
    """Move the files in `work_directory / NEW_DIRECTORY` to the parent of `work_directory`.

    Args:
        file_names: All files of the new model, including any that an interrupted call has moved.
    """
    output, new_directory = work_directory.parent, work_directory / NEW_DIRECTORY
    new_names = [name for name in file_names if (new_directory / name).exists()]
    stale_names = [path.name for pattern in MODEL_FILES for path in output.glob(pattern) if path.name not in file_names]
    if not new_names:
        return
    (work_directory / OLD_DIRECTORY).mkdir()
    try:
        _replace_with_link(work_directory / CURRENT_LINK, Path(OLD_DIRECTORY), work_directory)
        for name in [*new_names, *stale_names]:
            if (output / name).exists():
                os.link((output / name).resolve(), work_directory / OLD_DIRECTORY / name)
    except OSError as error:
        resolve_links(work_directory)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        _move_files(new_directory, output, new_names, stale_names)
        return
    try:
        for name in [*new_names, *stale_names]:
            _replace_with_link(output / name, Path(work_directory.name, CURRENT_LINK, name), work_directory)
        _replace_with_link(work_directory / CURRENT_LINK, Path(NEW_DIRECTORY), work_directory)
    finally:
        resolve_links(work_directory)


def _move_files(source: Path, output: Path, new_names: list[str], stale_names: list[str]) -> None:
    """Replace the files on a file system without links. The config is absent meanwhile, so no mixed model loads."""
    for name in ["config.json", *stale_names]:
        (output / name).unlink(missing_ok=True)
    for name in sorted(new_names, key=lambda name: name == "config.json"):
        (source / name).replace(output / name)
