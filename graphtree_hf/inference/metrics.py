"""Accuracy, F1, calibration and regression errors, for `Trainer` and `evaluate`. They need no network access."""

import math
from typing import Any

import datasets
import evaluate
import numpy as np
from sklearn import metrics

from ..problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from .decisions import logits_to_predictions

MAIN_METRIC = {SINGLE_LABEL: "accuracy", MULTI_LABEL: "micro_f1", REGRESSION: "mse"}
CALIBRATION_BIN_COUNT = 10
MIN_CALIBRATION_SCORE = 0.1
"""Multi-label scores up to this are left out of the calibration error, which the many easy negatives would dominate."""
COVERAGE_PERCENTAGES = (100, 95, 90, 80, 70, 50, 25)


def compute_scores(
    predictions: Any, references: Any, problem_type: str, label_count: int | None = None
) -> dict[str, float]:
    """Return scikit-learn's metrics for a task. Multi-label `accuracy` is subset accuracy: every label must be right.

    Args:
        predictions: The output of `logits_to_predictions`.
        label_count: The number of labels of a single-label model. Macro-F1 averages over all of them, counting 0 for
            a label that is neither true nor predicted. `None` means the labels that occur, as in scikit-learn.
    """
    predicted = np.asarray(predictions)
    true = np.asarray(references).reshape(predicted.shape)
    if problem_type == REGRESSION:
        errors = {"mse": metrics.mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
        return {name: float(error(true, predicted)) for name, error in errors.items()}
    labels = get_label_ids(true, label_count)
    scores = {"accuracy": metrics.accuracy_score(true, predicted)}
    for average in ("micro", "macro"):
        scores[f"{average}_f1"] = metrics.f1_score(true, predicted, labels=labels, average=average, zero_division=0)
    if problem_type == MULTI_LABEL:
        scores["hamming_loss"] = metrics.hamming_loss(true, predicted)
    return {name: float(score) for name, score in scores.items()}


def get_label_ids(targets: np.ndarray, label_count: int | None) -> list[int] | None:
    """Return scikit-learn's `labels` argument. It treats a one-column indicator matrix as the classes 0 and 1."""
    if targets.ndim == 2:
        return [1] if targets.shape[1] == 1 else None
    return None if label_count is None else list(range(label_count))


def compute_reliability_bins(
    scores: np.ndarray, targets: np.ndarray, problem_type: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean score, the fraction correct and the decision count of each non-empty bin of equal width.

    A single-label decision is a document's top label. A multi-label decision is a label of a document with a score
    above `MIN_CALIBRATION_SCORE`.

    Args:
        scores: `[document_count, label_count]` probabilities, from `logits_to_scores`.
    """
    if problem_type == REGRESSION:
        raise ValueError("Calibration is defined for classification, but problem_type is 'regression'.")
    scores, targets = np.asarray(scores), np.asarray(targets)
    if problem_type == SINGLE_LABEL:
        scores, is_correct = scores.max(1), scores.argmax(1) == targets
    else:
        is_included = scores > MIN_CALIBRATION_SCORE
        scores, is_correct = scores[is_included], targets[is_included]
    bin_index = np.searchsorted(np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1], scores)
    counts = np.bincount(bin_index)
    score_sums, correct_counts = (np.bincount(bin_index, weights)[counts > 0] for weights in (scores, is_correct))
    counts = counts[counts > 0]
    return score_sums / counts, correct_counts / counts, counts


def compute_calibration_error(scores: np.ndarray, targets: np.ndarray, problem_type: str) -> float:
    """Return the expected calibration error over `compute_reliability_bins`, or 0 if there is no decision."""
    mean_scores, accuracies, counts = compute_reliability_bins(scores, targets, problem_type)
    return float(np.average(np.abs(mean_scores - accuracies), weights=counts)) if len(counts) else 0.0


def compute_coverage_table(confidences: np.ndarray, is_correct: np.ndarray) -> list[dict[str, float]]:
    """Return the accuracy on the documents whose confidence is at least a cut-off, for a few cut-offs.

    Each cut-off is the highest that covers one of `COVERAGE_PERCENTAGES`. Ties can make the coverage larger.
    """
    descending = np.sort(confidences)[::-1]
    cutoffs = {descending[math.ceil(percentage * len(descending) / 100) - 1] for percentage in COVERAGE_PERCENTAGES}
    return [
        {
            "min_confidence": float(cutoff),
            "coverage": float(np.mean(confidences >= cutoff)),
            "accuracy": float(np.mean(is_correct[confidences >= cutoff])),
            "documents": int(np.sum(confidences >= cutoff)),
        }
        for cutoff in sorted(cutoffs)
    ]


def compute_metrics(prediction: Any) -> dict[str, float]:
    """For `Trainer(compute_metrics=...)`. The task follows from the shapes of the logits and the labels."""
    logits, labels = prediction[0], prediction[1]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all():
        problem_type = MULTI_LABEL
    else:
        problem_type = SINGLE_LABEL if labels.size < logits.size else REGRESSION
    return compute_scores(logits_to_predictions(logits, problem_type), labels, problem_type, logits.shape[-1])


class DocumentMetrics(evaluate.Metric):
    """`compute_scores` as an `evaluate` metric."""

    def __init__(self, problem_type: str = SINGLE_LABEL, label_count: int | None = None, **kwargs: Any) -> None:
        if problem_type not in MAIN_METRIC:
            raise ValueError(f"problem_type={problem_type!r} is not one of {tuple(MAIN_METRIC)}.")
        self.problem_type, self.label_count = problem_type, label_count
        super().__init__(problem_type, **({"keep_in_memory": kwargs.get("num_process", 1) == 1} | kwargs))

    def _info(self) -> evaluate.MetricInfo:
        value = datasets.Value("float64" if self.problem_type == REGRESSION else "int64")
        column = datasets.Sequence(value) if self.problem_type == MULTI_LABEL else value
        return evaluate.MetricInfo(
            description="Accuracy, micro-F1 and macro-F1; for regression, squared and absolute error and R².",
            citation="",
            features=datasets.Features({"predictions": column, "references": column}),
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> dict[str, float]:
        return compute_scores(predictions, references, self.problem_type, self.label_count)
