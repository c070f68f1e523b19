"""The Graph-Tree Fusion Model for long documents. Importing the package registers it with the Auto classes."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipeline_graphtree import GraphTreePipeline as GraphTreePipeline
    from .public_api import *  # noqa: F403

__version__ = "0.3.0"


def _import_public_api() -> None:
    public_api = import_module(".public_api", __name__)
    # This comes after the import of the subpackage `explain`, so that the name is the function.
    globals().update({name: getattr(public_api, name) for name in [*public_api.__all__, "__all__"]})


def _is_command_process() -> bool:
    """Whether this process was started as `graphtree` or as `python -m graphtree_hf`."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m" and len(sys.argv) < len(sys.orig_argv):  # Python is still locating the module to run.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == __name__
    return Path(program).name in ("graphtree", "graphtree.exe")


def __getattr__(name: str) -> Any:
    """Import these on first use: `training` loads `datasets` and `evaluate`, and the pipeline much of transformers."""
    if name == "GraphTreePipeline":
        return import_module(".pipeline_graphtree", __name__).GraphTreePipeline
    if name == "training":
        return import_module(".training", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# The import takes seconds, so the command defers it until its arguments are parsed.
if not _is_command_process():
    _import_public_api()
