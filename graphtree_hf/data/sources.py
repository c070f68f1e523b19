"""Find the splits of a data set: in one file, in a directory or archive, or on the Hub."""

import logging
import mimetypes
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePath

import datasets

from ..hub_ids import is_hub_id
from .arrow_rows import BATCH_SIZE, read_batch_rows
from .errors import DataError, format_names, translate_errors
from .files import read_file
from .options import ReadOptions
from .paths import Entry, detect_format, expand_archive, get_content_name, is_table, list_entries, walk_files
from .rows import Row

logger = logging.getLogger(__name__)

SPLIT_ALIASES = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
UNSPLIT = "all"
"""The split name for the rows of a source that has no splits."""


def _parse_split_name(name: str) -> str | None:
    words = set(re.split(r"[^a-z]+", name.lower()))
    matches = [split for split, aliases in SPLIT_ALIASES.items() if aliases & words]
    return matches[0] if len(matches) == 1 else None


def _list_data_entries(directory: Entry) -> list[Entry]:
    return [
        entry
        for entry in list_entries(directory)
        if entry.is_dir() or PurePath(entry.name).stem.upper() not in ("README", "LICENSE", "LICENCE")
    ]


def _choose_input_format(path: Entry) -> str | None:
    """`"text"` for a plain document in a class directory, where a suffix such as `.0001` is part of the name."""
    if is_table(path):
        raise DataError(f"{path} is a table in a directory of documents. Pass the table itself.")
    if file_format := detect_format(path):
        return "text" if file_format == "text" else None
    media_type = mimetypes.guess_type(get_content_name(path), strict=False)[0] or "text/plain"
    return "text" if media_type == "text/plain" or re.search(r"\.\d+$", path.name) else None


def _read_class_directories(directory: Entry, options: ReadOptions) -> Iterator[Row]:
    for entry in map(expand_archive, _list_data_entries(directory)):
        if entry.is_file():
            raise DataError(
                f"{entry} belongs to no split or class. Name tables train, validation or test, or put each document "
                "in a directory named for its label."
            )
        for path in walk_files(entry):
            for row in read_file(path, options, _choose_input_format(path)):
                yield row._replace(cells={**row.cells, "label": entry.name})


def _read_entry(entry: Entry, options: ReadOptions) -> Iterator[Row]:
    """The rows of one split: a file, a directory of tables, or a directory of class directories."""
    path = expand_archive(entry)
    if not path.is_dir():
        rows = read_file(path, options)
    elif all(map(is_table, tables := _list_data_entries(path))) and (
        len(tables) == 1 or _parse_split_name(entry.name) or (path / "state.json").exists()
    ):
        rows = chain.from_iterable(read_file(table, options) for table in tables)
    else:
        rows = _read_class_directories(path, options)
    if (first_row := next(rows, None)) is None:
        raise DataError(f"{entry} is empty. It needs at least one labelled document.")
    yield first_row
    yield from rows


def _get_entry_split(entry: Entry) -> str | None:
    """The split that `entry` is named for. A directory of only documents is a class, even one named "test cases"."""
    if (split := _parse_split_name(entry.name)) and entry.is_dir():
        return None if all(child.is_file() and not is_table(child) for child in list_entries(entry)) else split
    return split


def _find_local_splits(path: Entry, options: ReadOptions) -> dict[str, Iterator[Row]]:
    directory = expand_archive(path)
    entries = _list_data_entries(directory) if directory.is_dir() else []
    entry_splits = [(entry, _get_entry_split(entry)) for entry in entries]
    splits: dict[str, Iterator[Row]] = {}
    for entry, split in entry_splits:
        if split:
            splits[split] = chain(splits.get(split, ()), _read_entry(entry, options))
    if splits and (ignored_names := [entry.name for entry, split in entry_splits if not split]):
        logger.warning(f"Not read, as their names contain no split name: {format_names(ignored_names)} in {path}.")
    if not splits and len(entries) == 1 and entries[0].is_dir():  # Such as data/ in a clone of a Hub repository.
        children = _list_data_entries(entries[0])
        if any(is_table(child) or _get_entry_split(child) for child in children):
            return _find_local_splits(entries[0], options)
    return splits or {UNSPLIT: _read_entry(path, options)}


def _load_hub_splits(hub_id: str, options: ReadOptions) -> dict[str, Iterator[Row]]:
    with translate_errors(hub_id):
        try:
            dataset_dict = datasets.load_dataset(hub_id, options.config_name)
        except datasets.exceptions.DatasetsError as error:
            raise DataError(f"{hub_id} is no local path, and cannot be loaded from the Hub: {error}") from None
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error):
                raise
            raise DataError(
                f"{hub_id} is defined by a loading script, which datasets does not run. Pass the Hub id of a copy "
                "in Parquet, or download its data files and pass their directory."
            ) from None
    splits: dict[str, Iterator[Row]] = {}
    for name, dataset in dataset_dict.items():
        if split := _parse_split_name(name):
            batches = dataset.with_format("arrow").iter(BATCH_SIZE)
            rows = read_batch_rows(batches, dataset.features, f"{hub_id} ({name})", options)
            splits[split] = chain(splits.get(split, ()), rows)
        else:
            logger.warning(f'Not read, as its name contains no split name: "{name}" in {hub_id}.')
    if not splits:
        raise DataError(f"{hub_id} has no train, validation or test split, only {format_names(dataset_dict)}.")
    return splits


def find_splits(source: str | Path, options: ReadOptions) -> dict[str, Iterator[Row]]:
    """Lazy rows by split name. A source without splits has the one name `UNSPLIT`.

    Local files never pass through `datasets`, which would copy their text into its cache.
    """
    path = Path(source)
    if path.exists():
        return _find_local_splits(path, options)
    if not is_hub_id(source) or (path.suffix and detect_format(path)) or path.suffix.lower() == ".zip":
        raise DataError(f"{source} does not exist. Pass a file, a directory, or a Hub id such as owner/name.")
    return _load_hub_splits(str(source), options)
