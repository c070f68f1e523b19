"""Distinguish a Hub repository id from a local path."""

import re
from os import PathLike
from pathlib import Path


def is_hub_id(name: str | PathLike[str]) -> bool:
    """Whether `name` has the form `owner/repository` and no local file or directory has that name."""
    return not Path(name).exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)) is not None
