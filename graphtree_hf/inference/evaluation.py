"""Score a model on a split: overall, for each label, and by confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from tqdm.auto import tqdm

from ..data.errors import DataError
from ..data.labels import Task
from ..data.splits import Split
from ..problem_types import REGRESSION
from ..terminal_text import escape_control_characters
from . import metrics
from .decisions import compute_confidences, logits_to_predictions, logits_to_scores
from .streaming import stream_results
from .training_data import PARTIAL, UNKNOWN, UNKNOWN_DIGESTS, find_training_split

TRAINING_DATA_WARNINGS = {
    "train": "These documents are the model's training data, so the scores overstate its performance.",
    "train_and_validation": (
        "These documents are the model's training data, including the part held out for validation, so the scores "
        "overstate its performance."
    ),
    "validation": (
        "These documents are the validation split of the model's training data. They selected and calibrated the "
        "model, so the scores are optimistic."
    ),
    PARTIAL: (
        "Some or all of these documents are the model's training or validation data, so the scores overstate its "
        "performance."
    ),
    UNKNOWN: "The checkpoint lacks digests of its training data, so the model may have seen these documents.",
}


@dataclass(frozen=True)
class Evaluation:
    """`print` it for tables, or call `to_dict`."""

    task: Task
    logits: np.ndarray
    true: np.ndarray
    thresholds: Sequence[float] | None = None
    training_data: str | None = None
    """`"train"`, `"validation"` or `"train_and_validation"` if the documents are that part of the training data,
    `"partial"` if they overlap it, `"unknown"` if the model has no record of it, and otherwise `None`."""
    blank_count: int = 0
    """The number of documents that have no text and are not scored."""

    @cached_property
    def predicted(self) -> np.ndarray:
        return logits_to_predictions(self.logits, self.task.problem_type, self.thresholds)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return logits_to_scores(self.logits, self.task.problem_type)

    @property
    def scores(self) -> dict[str, float]:
        problem_type = self.task.problem_type
        scores = metrics.compute_scores(self.predicted, self.true, problem_type, len(self.task.names))
        if problem_type != REGRESSION:
            scores["calibration_error"] = metrics.compute_calibration_error(self.probabilities, self.true, problem_type)
        return scores

    @property
    def by_label(self) -> dict[str, dict[str, float]]:
        if self.task.problem_type == REGRESSION:
            return {}
        label_ids = metrics.get_label_ids(self.true, len(self.task.names))
        columns = precision_recall_fscore_support(self.true, self.predicted, labels=label_ids, zero_division=0)
        return {
            name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "documents": int(support)}
            for name, precision, recall, f1, support in zip(self.task.names, *columns, strict=True)
        }

    @property
    def coverage(self) -> list[dict[str, float]]:
        """The accuracy on the documents at or above each of a few confidence cut-offs."""
        if self.task.problem_type == REGRESSION:
            return []
        confidences = compute_confidences(self.probabilities, self.predicted, self.task.problem_type)
        return metrics.compute_coverage_table(
            confidences, (self.predicted == self.true).reshape(len(self.true), -1).all(1)
        )

    @property
    def warnings(self) -> list[str]:
        messages = [TRAINING_DATA_WARNINGS[self.training_data]] if self.training_data else []
        if self.blank_count:
            messages.append(f"Documents with an empty or blank text are not scored: {self.blank_count:,}.")
        return messages

    def to_dict(self) -> dict[str, Any]:
        """Return the whole result as JSON-serialisable data. An undefined score is `None`."""
        return {name: score if math.isfinite(score) else None for name, score in self.scores.items()} | {
            "documents": len(self.true),
            "training_data": self.training_data,
            "warnings": self.warnings,
            "labels": self.by_label,
            "coverage": self.coverage,
        }

    def __str__(self) -> str:
        scores, by_label = self.scores, self.by_label
        width = max(len(escape_control_characters(name)) for name in [*scores, *by_label])
        label_lines = [
            f"{escape_control_characters(name):{width}}  {row['precision']:9.3f}  {row['recall']:6.3f}  "
            f"{row['f1']:5.3f}  {row['documents']:9}"
            for name, row in by_label.items()
        ]
        coverage_lines = [
            f"{row['min_confidence']:14.6f}  {row['coverage']:8.1%}  {row['accuracy']:8.3f}  {row['documents']:9}"
            for row in self.coverage
        ]
        sections = [
            label_lines and [f"{'label':{width}}  precision  recall     F1  documents", *label_lines],
            [f"{name:{width}}  {score:9.3f}" for name, score in scores.items()],
            coverage_lines and ["min confidence  coverage  accuracy  documents", *coverage_lines],
            [f"Warning: {message}" for message in self.warnings],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def draw_confusion_matrix(self, path: str | Path) -> None:
        """Save the confusion matrix as an image. A multi-label task gets a row of four outcomes for each label."""
        from . import plots

        if self.task.problem_type == REGRESSION:
            raise ValueError("A confusion matrix is defined for classification, but problem_type is 'regression'.")
        plots.save_figure(plots.plot_confusion_matrix(self.true, self.predicted, self.task.names), path)

    def draw_reliability_plot(self, path: str | Path) -> None:
        """Save an image of the fraction of correct decisions against their score."""
        from . import plots

        bins = metrics.compute_reliability_bins(self.probabilities, self.true, self.task.problem_type)
        plots.save_figure(plots.plot_reliability(*bins, self.scores["calibration_error"]), path)


def get_task(config: Any) -> Task:
    return Task(config.task, config.label_names)


def evaluate_model(model: Any, processor: Any, split: Split, *, bf16: bool | None = None) -> Evaluation:
    """Score `model` on the documents of `split` that have text.

    Args:
        bf16: Whether to autocast to bfloat16. `None` means on a GPU that supports it.
    """
    config = model.config
    results = stream_results(model, processor, zip(split.ids, split.texts, strict=True), bf16=bf16)
    progress = tqdm(results, "Evaluating", len(split), unit="doc", delay=2, leave=False, disable=None)
    logits = {index: result.logits for index, result in enumerate(progress) if result.logits is not None}
    if not logits:
        raise DataError(f"All {len(split):,} documents have an empty or blank text. Check --text-column.")
    return Evaluation(
        get_task(config),
        np.stack(list(logits.values())),
        split.targets[list(logits)],
        config.label_thresholds,
        training_data=find_training_split(split.texts, config.training_data_digests or UNKNOWN_DIGESTS),
        blank_count=len(split) - len(logits),
    )
