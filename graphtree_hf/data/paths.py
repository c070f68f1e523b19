"""List and open files, compressed or not, in directories and zip archives."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from .errors import translate_errors

Entry = Path | zipfile.Path
"""A file or directory, on disk or in a zip archive."""

TABLE_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".xlsx": "xlsx",
}
DOCUMENT_FORMATS = {
    ".txt": "text",
    ".md": "text",
    ".pdf": "pdf",
    ".docx": "docx",
    ".html": "html",
    ".htm": "html",
    ".eml": "eml",
    "": "text",
}
FORMATS = TABLE_FORMATS | DOCUMENT_FORMATS


def _is_system_file(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) or name.lower() in ("thumbs.db", "desktop.ini", "icon\r")


def list_entries(directory: Entry) -> list[Entry]:
    """The sorted children of `directory`, without hidden files and those that an OS, Office or a browser adds."""
    entries: dict[str, Entry] = {entry.name: entry for entry in directory.iterdir()}
    if "state.json" in entries and "dataset_info.json" in entries:
        # Written by `Dataset.save_to_disk`. Any other Arrow file there is a cache of `Dataset.map`.
        with translate_errors(str(directory)):
            return [entries[file["filename"]] for file in json.loads(entries["state.json"].read_bytes())["_data_files"]]
    page_assets = {f"{PurePath(name).stem}_files" for name in entries if name.lower().endswith((".html", ".htm"))}
    return [
        entries[name]
        for name in sorted(entries)
        if not _is_system_file(name) and name not in page_assets and name != "dataset_dict.json"
    ]


def _open_archive(path: Entry) -> zipfile.Path | None:
    """The root of the archive if `path` is a zip file, below any directories that only wrap its content."""
    if not (isinstance(path, Path) and path.suffix.lower() == ".zip" and path.is_file()):
        return None
    with translate_errors(str(path)):
        archive = zipfile.ZipFile(path)
        if any(name.startswith("__MACOSX/") for name in archive.namelist()):
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # Finder omits the format's UTF-8 flag.
    root = zipfile.Path(archive)
    while root.is_dir() and len(entries := list_entries(root)) == 1:
        root = root / entries[0].name
    return root


def expand_archive(path: Entry) -> Entry:
    """A zip archive of several files as a directory. Any other `path` is returned unchanged."""
    root = _open_archive(path)
    return root if root is not None and root.is_dir() else path


def walk_files(path: Entry) -> Iterator[Entry]:
    """`path` if it is a file, or else the files at any depth below it."""
    if path.is_dir():
        for entry in list_entries(path):
            yield from walk_files(entry)
    else:
        yield path


def get_content_name(path: Entry) -> str:
    """The name of the file after decompression: `"a.csv"` for `a.csv.gz`, and for a zip archive of only `a.csv`."""
    name = (_open_archive(path) or path).name
    return PurePath(name).stem if infer_compression(name) and PurePath(PurePath(name).stem).suffix else name


def detect_format(path: Entry) -> str | None:
    return FORMATS.get(PurePath(get_content_name(path)).suffix.lower())


def is_table(path: Entry) -> bool:
    return path.is_file() and detect_format(path) in TABLE_FORMATS.values()


@contextmanager
def open_decompressed(path: Entry) -> Iterator[IO[bytes]]:
    path = _open_archive(path) or path
    with path.open("rb") as raw_file, compr[infer_compression(path.name)](raw_file, mode="rb") as file:
        yield file
