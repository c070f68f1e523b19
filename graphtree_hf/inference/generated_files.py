"""Distinguish the pages and plots that this package wrote, which it may replace, from a user's own files."""

import mmap
from pathlib import Path

GENERATOR_MARKER = "graphtree_hf generated file"
PLOT_METADATA_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
"""For each format, a metadata field that matplotlib stores uncompressed."""


def is_replaceable(path: Path) -> bool:
    """Whether `path` is absent, empty, not a regular file, or contains `GENERATOR_MARKER`."""
    if not path.is_file() or not path.stat().st_size:
        return True
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(GENERATOR_MARKER.encode()) >= 0
