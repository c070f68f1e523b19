"""Convert logits to scores and predictions. Every interface uses these functions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from ..problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL


def logits_to_scores(logits: np.ndarray, problem_type: str) -> np.ndarray:
    """Return `[document_count, label_count]` probabilities or, for regression, the outputs unchanged."""
    if problem_type == REGRESSION:
        return logits
    return softmax(logits, axis=-1) if problem_type == SINGLE_LABEL else expit(logits)


def logits_to_predictions(logits: np.ndarray, problem_type: str, thresholds: ArrayLike | None = None) -> np.ndarray:
    """Return a label id, a row of zeros and ones, or the regression outputs for each document.

    Args:
        logits: `[document_count, label_count]`.
        thresholds: For multi-label, the probability above which each label applies: `config.label_thresholds`.
            `None` means 0.5.
    """
    if problem_type == MULTI_LABEL:
        return (expit(logits) > np.asarray(0.5 if thresholds is None else thresholds)).astype(int)
    if problem_type == SINGLE_LABEL:
        return logits.argmax(1)
    return logits[:, 0] if logits.shape[1] == 1 else logits


def compute_confidences(scores: np.ndarray, predictions: np.ndarray, problem_type: str) -> np.ndarray:
    """Return each document's top score or, for multi-label, the probability of its least certain yes-or-no decision."""
    if problem_type == SINGLE_LABEL:
        return scores.max(1)
    return np.where(predictions, scores, 1 - scores).min(1)
