"""The figures that a run ends with, for the terminal, the JSON output and the model card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.corpus import SPLIT_ORDER, Corpus
from ..data.errors import format_names
from ..problem_types import MULTI_LABEL, REGRESSION

Scores = dict[str, dict[str, float]]
Table = list[list[str]]
"""A header row, followed by the rows of values."""

MIN_COMMON_LABEL_COUNT = 10
"""A label with fewer training documents is rare."""
MAX_LABEL_ROW_COUNT = 30
PART_TITLES = {"ngram_head": "n-gram head alone", "network": "network alone", "combined": "both"}
VALIDATION_NOTE = "Validation scores are optimistic: that split also selects the checkpoint and calibrates the model."


@dataclass(frozen=True)
class RunSummary:
    """Every field is a JSON value. Each dictionary is keyed by split name."""

    labels: list[str]
    document_counts: dict[str, int]
    label_counts: dict[str, dict[str, int]]
    """The number of documents with each label. It is empty for regression."""
    rare_labels: list[str]
    excluded_counts: dict[str, int]
    skipped_counts: dict[str, int]
    token_budget: int | None
    part_scores: dict[str, Scores]
    """The result of `GraphTreeTrainer.score_parts`."""
    notes: list[str]

    @property
    def scores(self) -> Scores:
        """The scores of the saved model."""
        return {split: parts.get("combined") or parts["network"] for split, parts in self.part_scores.items()}

    def build_document_table(self) -> Table:
        """Of more than `MAX_LABEL_ROW_COUNT` labels, only the rarest get a row."""
        splits, labels = list(self.document_counts), self.labels if self.label_counts else []
        title = "Documents"
        if len(labels) > MAX_LABEL_ROW_COUNT:
            title += f" (the {MAX_LABEL_ROW_COUNT} rarest of {len(labels):,} labels)"
            labels = sorted(labels, key=self.label_counts["train"].__getitem__)[:MAX_LABEL_ROW_COUNT]
        rows = [[label, *(f"{self.label_counts[split][label]:,}" for split in splits)] for label in labels]
        return [[title, *splits], *rows, ["All", *(f"{count:,}" for count in self.document_counts.values())]]

    def build_score_table(self) -> Table:
        return build_score_table(
            {
                f"{split}, {PART_TITLES[part]}" if len(parts) > 1 else split: metrics
                for split, parts in self.part_scores.items()
                for part, metrics in parts.items()
            }
        )

    def format_text(self) -> str:
        tables = map(align_columns, (self.build_document_table(), self.build_score_table()))
        return "\n\n".join([*tables, "\n".join([f"Token budget: {describe_budget(self.token_budget)}", *self.notes])])


def describe_budget(token_budget: int | None) -> str:
    if not token_budget:
        return "none; the network reads every token"
    return f"{token_budget:,} tokens of each document, in the passages with the highest n-gram scores"


def build_score_table(scores: Mapping[str, Mapping[str, float]]) -> Table:
    names = list(dict.fromkeys(name for metrics in scores.values() for name in metrics))
    rows = [
        [title, *(f"{metrics[name]:.4f}" if name in metrics else "" for name in names)]
        for title, metrics in scores.items()
    ]
    return [["Scores", *names], *rows]


def align_columns(table: Table) -> str:
    table = [[" ".join(cell.split()) for cell in row] for row in table]
    first_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([title.ljust(first_width), *map(str.rjust, cells, widths)]) for title, *cells in table)


def count_labels(corpus: Corpus, split_name: str) -> dict[str, int]:
    targets, names = corpus.splits[split_name].targets, corpus.task.names
    counts = targets.sum(0) if corpus.task.problem_type == MULTI_LABEL else np.bincount(targets, minlength=len(names))
    return dict(zip(names, map(int, counts), strict=True))


def build_summary(
    corpus: Corpus, token_budget: int | None, part_scores: dict[str, Scores], extra_notes: Sequence[str] = ()
) -> RunSummary:
    splits = [name for name in SPLIT_ORDER if name in corpus.splits]
    label_counts = {name: count_labels(corpus, name) for name in splits if corpus.task.problem_type != REGRESSION}
    rare_labels = [name for name, count in label_counts.get("train", {}).items() if count < MIN_COMMON_LABEL_COUNT]
    notes = [VALIDATION_NOTE, *extra_notes]
    if rare_labels:
        names = format_names(rare_labels, MAX_LABEL_ROW_COUNT)
        notes.append(f"Rare labels, with fewer than {MIN_COMMON_LABEL_COUNT} training documents: {names}.")
    for reason, counts in {
        "because another split has the same text": corpus.excluded_counts,
        "as blank or unlabelled": corpus.skipped_counts,
    }.items():
        if counts:
            notes.append(f"Left out {reason}: {', '.join(f'{count:,} of {name}' for name, count in counts.items())}.")
    return RunSummary(
        labels=corpus.task.names,
        document_counts={name: len(corpus.splits[name]) for name in splits},
        label_counts=label_counts,
        rare_labels=rare_labels,
        excluded_counts=corpus.excluded_counts,
        skipped_counts=corpus.skipped_counts,
        token_budget=token_budget,
        part_scores=part_scores,
        notes=notes,
    )
