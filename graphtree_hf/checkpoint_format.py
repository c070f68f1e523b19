"""The format version of checkpoints, and the module through which `trust_remote_code` finds the package."""

from os import PathLike
from pathlib import Path

FORMAT_VERSION = 3

SHIM_MODULE = "graphtree_auto"
# transformers does not check imports inside `try`. If it did, it would suggest a `pip install` by name alone.
SHIM_SOURCE = '''"""Lets the Auto classes find the installed graphtree_hf package, which holds the model's code."""

try:
    from graphtree_hf import GraphTreeConfig, GraphTreeForSequenceClassification, GraphTreeModel, GraphTreeProcessor
except ModuleNotFoundError as error:
    if error.name != "graphtree_hf":
        raise
    raise ImportError(
        "This checkpoint needs the graphtree_hf package. Install it from a clone of its repository with "
        "`pip install .`; a package of that name on an index is not ours."
    ) from None
'''


def check_format_version(version: int, file_name: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{file_name} has format version {version}, and this graphtree_hf reads up to {FORMAT_VERSION}. "
            "Upgrade graphtree_hf."
        )


def write_shim(directory: str | PathLike[str]) -> str:
    path = Path(directory, f"{SHIM_MODULE}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(SHIM_SOURCE, encoding="utf-8")
    return str(path)


class NoRemoteCodeExportMixin:
    """For classes that a checkpoint imports through its shim module."""

    @classmethod
    def register_for_auto_class(cls, auto_class: object = None) -> None:
        """Do nothing: registering would copy the package's sources into each later checkpoint."""
