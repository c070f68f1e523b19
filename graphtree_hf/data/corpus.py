"""Load labelled documents in splits, checked and ready to train on or to score."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from ..problem_types import MULTI_LABEL, REGRESSION
from .errors import DataError, format_names
from .label_cells import (
    LabelValue,
    decode_multi_hot,
    find_label_columns,
    get_multi_hot_width,
    has_labels,
    is_marked_unlabelled,
    parse_label_cells,
)
from .labels import TASKS, Task, collect_label_names, infer_problem_type
from .options import ReadOptions
from .rows import Row, is_blank
from .sources import UNSPLIT, find_splits
from .splits import Split, normalize_text

logger = logging.getLogger(__name__)

SPLIT_ORDER = ("train", "validation", "test")
OVERLAP_PRIORITIES = {"train": ("train", "test", "validation"), "test": ("test", "validation", "train")}
"""By `keep_overlaps_in`: a text that is in several splits stays only in the first of these."""


@dataclass(frozen=True)
class Corpus:
    name: str
    task: Task
    splits: dict[str, Split]
    pool: Split | None = None
    """In cross-validation, the examples of all folds. They are parsed and encoded together, once."""
    excluded_counts: dict[str, int] = field(default_factory=dict)
    """By split name, the number of documents left out because another split has the same text."""
    skipped_counts: dict[str, int] = field(default_factory=dict)
    """By split name, the number of rows left out because their text is blank or they are marked as unlabelled."""

    def hold_out_validation(self, seed: int = 0) -> "Corpus":
        """Hold a stratified tenth of train out where there is no validation split; a fifth below 200 documents."""
        if "validation" in self.splits:
            return self
        train = self.splits["train"]
        is_held_out = train.assign_folds(10 if len(train) >= 200 else 5, seed) == 1
        if self.task.problem_type != REGRESSION:
            strata = train.get_strata()
            is_held_out &= np.isin(strata, strata[~is_held_out])  # No label may lose its only example.
        if not is_held_out.any():
            raise DataError(f"{self.name} has too few different documents ({len(train)}) to hold some out. Add more.")
        validation, train = train.select(np.flatnonzero(is_held_out)), train.select(np.flatnonzero(~is_held_out))
        return replace(self, splits=self.splits | {"train": train, "validation": validation})

    def remove_overlaps(self, keep_overlaps_in: str = "train") -> "Corpus":
        """The corpus with no text in two splits. A held-out split that loses all of its documents is removed.

        Args:
            keep_overlaps_in: The split that stays whole. With `"train"`, validation also loses the texts that it
                shares with test. `"test"` keeps a published test set comparable with published scores.
        """
        if keep_overlaps_in not in OVERLAP_PRIORITIES:
            raise ValueError(f"keep_overlaps_in={keep_overlaps_in!r} is not one of {tuple(OVERLAP_PRIORITIES)}.")
        if len(self.splits) == 1:
            return self
        seen_texts: set[str] = set()
        splits, excluded_counts = dict(self.splits), Counter(self.excluded_counts)
        for name in filter(self.splits.__contains__, OVERLAP_PRIORITIES[keep_overlaps_in]):
            texts = self.splits[name].normalize_texts()
            splits[name] = _exclude_overlaps(self.splits[name], [text in seen_texts for text in texts], name)
            excluded_counts += {name: len(self.splits[name]) - len(splits[name])}
            seen_texts.update(texts)
        if not len(splits["train"]):
            raise DataError(f"Every training document of {self.name} is also in a held-out split. Add others.")
        splits = {name: split for name, split in splits.items() if len(split)}
        return replace(self, splits=splits, excluded_counts=dict(excluded_counts))


def _exclude_overlaps(split: Split, is_in_other_split: Sequence[bool], name: str) -> Split:
    is_excluded = np.array(is_in_other_split, dtype=bool)
    if is_excluded.any():
        excluded_ids = format_names((split.ids[index] for index in np.flatnonzero(is_excluded)), max_count=3)
        logger.warning(
            f"Left out of {name}: {is_excluded.sum():,} of {len(split):,} documents whose text is also in another "
            f"split ({excluded_ids})."
        )
    return split.select(np.flatnonzero(~is_excluded))


def _read_checked_rows(rows: Iterable[Row], name: str, options: ReadOptions) -> list[Row]:
    """Stop at the first row without a readable text, before the rest is read."""
    checked_rows = []
    for row in rows:
        row.get_text(options)
        checked_rows.append(row)
    if not checked_rows:
        raise DataError(f'The split "{name}" is empty. It needs at least one labelled document.')
    return checked_rows


def _skip_unusable_rows(rows: list[Row], columns: Sequence[str], options: ReadOptions) -> list[Row]:
    """`rows` without those whose text is blank or that are marked as unlabelled."""
    usable_rows: list[Row] = []
    skipped_rows: list[Row] = []
    for row in rows:
        is_unusable = is_blank(row.get_text(options)) or is_marked_unlabelled(row, columns)
        (skipped_rows if is_unusable else usable_rows).append(row)
    if not usable_rows:
        raise DataError(f"Every row of {rows[0].source} has a blank text or is marked as unlabelled.")
    if skipped_rows:
        logger.warning(
            f"Left out: {len(skipped_rows):,} of {len(rows):,} rows that have a blank text or are marked as "
            f"unlabelled, the first at {skipped_rows[0].location}."
        )
    return usable_rows


def _create_split(rows: Sequence[Row], targets: np.ndarray, options: ReadOptions) -> Split:
    return Split([row.get_id(options) for row in rows], [row.get_text(options) for row in rows], targets)


def _concatenate_splits(lists: dict[str, list], names: Iterable[str]) -> list:
    return list(chain.from_iterable(lists[name] for name in names))


def _has_minus_one(values: Sequence[LabelValue]) -> bool:
    return any("-1" in (value if isinstance(value, list) else [value]) for value in values)


def load_corpus(
    source: str | Path,
    options: ReadOptions | None = None,
    task: str | None = None,
    allow_unseen_labels: bool = False,
    keep_overlaps_in: str = "train",
) -> Corpus:
    """Read and check a whole data set. A held-out split without labels is left out.

    Args:
        source: A file, a directory or a Hub id.
        task: `"single-label"`, `"multi-label"` or `"regression"`. By default it is inferred from the labels.
        allow_unseen_labels: Accept labels that no training document has.
        keep_overlaps_in: `"train"` or `"test"`: the split that keeps a text which is in several.
    """
    options = options or ReadOptions()
    if task is not None and task not in TASKS:
        raise ValueError(f"task={task!r} is not one of {tuple(TASKS)}.")
    streams = {"train" if name == UNSPLIT else name: rows for name, rows in find_splits(source, options).items()}
    if "train" not in streams:
        raise DataError(f"{source} has no training split, only {format_names(streams)}. Name one file train.")

    rows: dict[str, list[Row]] = {}
    values: dict[str, list[LabelValue]] = {}
    skipped_counts = {}
    for name in filter(streams.__contains__, SPLIT_ORDER):
        all_rows = _read_checked_rows(streams[name], name, options)
        if name == "train":
            columns = find_label_columns(all_rows[0], options)
        elif not has_labels(all_rows, columns, options, is_minus_one_a_class=_has_minus_one(values["train"])):
            logger.warning(f"The {name} split of {source} has no labels in {format_names(columns)}: it is not scored.")
            continue
        rows[name] = _skip_unusable_rows(all_rows, columns, options)
        values[name] = parse_label_cells(rows[name], columns, options)
        if skipped_count := len(all_rows) - len(rows[name]):
            skipped_counts[name] = skipped_count

    width = (
        get_multi_hot_width(_concatenate_splits(rows, rows), _concatenate_splits(values, rows))
        if len(columns) == 1
        else 0
    )
    if width:
        values = {name: decode_multi_hot(split_values) for name, split_values in values.items()}
    problem_type = TASKS[task] if task else infer_problem_type(rows["train"], values["train"])
    if problem_type == REGRESSION and (len(columns) > 1 or width):
        raise DataError(f"{source} has several targets in each row. For regression, pass --label-column with one.")
    if problem_type == REGRESSION or len(columns) > 1:
        label_names = columns
    elif width:
        label_names = [str(index) for index in range(width)]
    else:
        known_splits = list(rows) if allow_unseen_labels else ["train"]
        label_names = collect_label_names(
            _concatenate_splits(rows, known_splits), _concatenate_splits(values, known_splits)
        )

    corpus_task, fix = Task(problem_type, label_names), "Correct it, or pass --allow-unseen-labels"
    splits = {
        name: _create_split(rows[name], corpus_task.encode_targets(rows[name], values[name], fix), options)
        for name in rows
    }
    corpus_name = Path(source).resolve().name if Path(source).exists() else str(source)
    corpus = Corpus(corpus_name, corpus_task, splits, skipped_counts=skipped_counts).remove_overlaps(keep_overlaps_in)
    if ((targets := corpus.splits["train"].targets) == targets[0]).all():
        raise DataError(
            f"{rows['train'][0].source} has one class only: every row is {values['train'][0]!r:.60}. "
            "Add documents with another label."
        )
    return corpus


def _choose_split_name(source: str | Path, names: Sequence[str], requested_name: str | None) -> str:
    if UNSPLIT in names:
        if requested_name not in (None, "train"):
            raise DataError(f'{source} has no split "{requested_name}", as it has no splits. Omit --split.')
        return UNSPLIT
    if requested_name is None:
        if held_out_names := [name for name in ("test", "validation") if name in names]:
            return held_out_names[0]
        raise DataError(
            f"{source} has no test or validation split. Pass held-out data or, to score its training data, "
            "--split train."
        )
    if requested_name not in names:
        raise DataError(
            f'{source} has no split "{requested_name}", only {format_names(names)}. Pass --split with one of them.'
        )
    return requested_name


def load_split(source: str | Path, task: Task, options: ReadOptions | None = None, split: str | None = None) -> Split:
    """One split to score a model on. A held-out split loses the texts that `load_corpus` leaves out of it.

    Args:
        task: The model's task.
        split: By default test, or else validation, or all of a source without splits. Train only if it is named.
    """
    options = options or ReadOptions()
    streams = find_splits(source, options)
    name = _choose_split_name(source, list(streams), split)
    rows = _read_checked_rows(streams[name], name, options)
    logger.info(f"Read {len(rows):,} documents from {rows[0].source}.")

    has_flag_columns = task.problem_type == MULTI_LABEL and all(map(rows[0].find_column, task.names))
    columns = task.names if has_flag_columns and not options.label_columns else find_label_columns(rows[0], options)
    rows[0].get_cell(columns[0], "--label-column")
    if not has_labels(rows, columns, options, is_minus_one_a_class="-1" in task.names):
        fix = " Pass --split with a labelled split." if len(streams) > 1 else ""
        raise DataError(f"{rows[0].source} has no labels in {format_names(columns)}, so it cannot be scored.{fix}")
    rows = _skip_unusable_rows(rows, columns, options)
    values = parse_label_cells(rows, columns, options)
    if len(columns) == 1 and get_multi_hot_width(rows, values, len(task.names)):
        values = decode_multi_hot(values)
    result = _create_split(rows, task.encode_targets(rows, values), options)

    if name != "train" and "train" in streams:
        priorities = OVERLAP_PRIORITIES["train"]
        other_names = [other for other in priorities[: priorities.index(name)] if other in streams]
        other_texts = {normalize_text(row.get_text(options)) for other in other_names for row in streams[other]}
        result = _exclude_overlaps(result, [text in other_texts for text in result.normalize_texts()], name)
        if not len(result):
            raise DataError(
                f"Every {name} document of {source} is also in its {' or '.join(other_names)} split, so none can be "
                "scored."
            )
    return result
