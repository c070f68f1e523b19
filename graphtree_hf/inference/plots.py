"""The plots of an evaluation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix

from ..atomic_files import write_atomically
from .generated_files import GENERATOR_MARKER, PLOT_METADATA_KEYS
from .metrics import get_label_ids

MAX_PLOTTED_LABELS = 40
MAX_LABEL_LENGTH = 40


def save_figure(figure: Figure, path: str | Path) -> None:
    """Save atomically, with metadata that marks the file as generated. The suffix of `path` selects the format."""
    suffix = Path(path).suffix.lower() or ".png"
    metadata = {PLOT_METADATA_KEYS[suffix]: GENERATOR_MARKER} if suffix in PLOT_METADATA_KEYS else None
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=suffix[1:], dpi=150, bbox_inches="tight", metadata=metadata)


def compute_confusion_table(
    true: np.ndarray, predicted: np.ndarray, label_names: Sequence[str]
) -> tuple[np.ndarray, list[str], list[str]]:
    """Return the counts, row names and column names for the `MAX_PLOTTED_LABELS` labels with the most errors.

    The other labels of a single-label task share the last row and column. A multi-label task has a row of four
    outcomes for each label.
    """
    outcomes = multilabel_confusion_matrix(true, predicted, labels=get_label_ids(true, len(label_names)))
    true_negatives, false_positives, false_negatives, true_positives = outcomes.reshape(-1, 4).T
    label_ids = np.sort(np.argsort(-(false_positives + false_negatives), kind="stable")[:MAX_PLOTTED_LABELS])
    names = [label_names[index] for index in label_ids]
    if true.ndim == 2:
        counts = np.stack([true_positives, false_negatives, false_positives, true_negatives], 1)[label_ids]
        return counts, names, ["true positive", "false negative", "false positive", "true negative"]
    row_index = np.full(len(label_names), len(label_ids))
    row_index[label_ids] = np.arange(len(label_ids))
    if other_count := len(label_names) - len(label_ids):
        names.append(f"({other_count:,} other labels)")
    return confusion_matrix(row_index[true], row_index[predicted], labels=range(len(names))), names, names


def _truncate_names(names: Sequence[str]) -> list[str]:
    return [name if len(name) <= MAX_LABEL_LENGTH else name[: MAX_LABEL_LENGTH - 1] + "…" for name in names]


def plot_confusion_matrix(true: np.ndarray, predicted: np.ndarray, label_names: Sequence[str]) -> Figure:
    counts, row_names, column_names = compute_confusion_table(true, predicted, label_names)
    figure = Figure(figsize=(2.5 + 0.45 * len(column_names), 2 + 0.45 * len(row_names)))
    axes, fractions = figure.subplots(), counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        color = "white" if fractions[row, column] > 0.55 else "black"
        text = axes.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center", color=color)
        text.set(fontsize=9, in_layout=False)
    axes.set_xticks(
        np.arange(len(column_names)) + 0.5, _truncate_names(column_names), rotation=45, ha="right", parse_math=False
    )
    axes.set_yticks(np.arange(len(row_names)) + 0.5, _truncate_names(row_names), parse_math=False)
    axes.set(xlabel="Predicted label" if true.ndim == 1 else "Outcome", ylabel="True label", aspect="equal")
    axes.invert_yaxis()
    if len(label_names) > MAX_PLOTTED_LABELS:
        axes.set_title(f"The {MAX_PLOTTED_LABELS} of {len(label_names):,} labels with the most errors")
    return figure


def plot_reliability(mean_scores: np.ndarray, accuracies: np.ndarray, counts: np.ndarray, error: float) -> Figure:
    """Plot the output of `compute_reliability_bins`, with each bin's count below it."""
    figure = Figure(figsize=(5, 6))
    curve_axes, count_axes = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    curve_axes.plot([0, 1], [0, 1], "--", color="gray", label="Perfect calibration")
    curve_axes.plot(mean_scores, accuracies, "o-", label="Model", clip_on=False)
    curve_axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="Fraction correct", title=f"Expected calibration error {error:.3f}")
    curve_axes.legend(loc="upper left")
    count_axes.bar_label(count_axes.bar(mean_scores, counts, width=0.03), fontsize=8)
    count_axes.set(xlabel="Mean score", ylabel="Decisions", ymargin=0.3)
    return figure
