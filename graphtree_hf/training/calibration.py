"""Weigh the network and the n-gram head on validation data, and fit multi-label thresholds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from sklearn.metrics import precision_recall_curve

from ..batching.ngrams import count_ngrams
from ..configuration_graphtree import UNCALIBRATED
from ..inference.decisions import logits_to_predictions, logits_to_scores
from ..inference.metrics import compute_scores
from ..nn.devices import copy_indices_to_device
from ..padding import pad_fields
from ..problem_types import MULTI_LABEL
from ..size_batches import batch_by_size
from .dataset_columns import convert_to_dataset, read_ngram_tokens, read_targets
from .logit_combination import Prior, fit_logit_combination
from .ngram_fitting import COUNTING_BATCH_TOKENS, get_calibration_class_weights

MIN_POSITIVE_COUNT = 20
"""A label with fewer positives in validation takes the shared threshold, because its own would fit noise."""
BATCH_SIZE = 8
# The n-gram head is already calibrated on its out-of-fold logits.
PRIORS = {
    ("network", "ngram"): Prior(weights=[0.35, 0.75], weight_deviation=0.2, bias_deviation=0.2),
    ("network",): Prior(weights=[0.8], weight_deviation=0.3, bias_deviation=0.2),
    ("ngram",): Prior(weights=[1.0], weight_deviation=0.2, bias_deviation=0.2),
}


class PartLogits(NamedTuple):
    """The uncalibrated logits of a model's parts on one data set, each `[document_count, num_labels]`."""

    network: np.ndarray
    ngram: np.ndarray | None
    targets: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """The config fields of the same names."""

    network_weight: float
    ngram_weight: float
    logit_bias: list[float] | None = None
    label_thresholds: list[float] | None = None

    def combine_logits(self, parts: PartLogits) -> np.ndarray:
        ngram = 0 if parts.ngram is None else self.ngram_weight * parts.ngram
        return self.network_weight * parts.network + ngram + np.array(self.logit_bias or 0)


def find_best_threshold(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Return the threshold with the best F1, halfway between two probabilities."""
    if not targets.any():
        return 0.5
    precision, recall, thresholds = precision_recall_curve(targets, probabilities)
    best = int((precision * recall / (precision + recall).clip(min=1e-12))[:-1].argmax())
    return float(thresholds[best] + (thresholds[best - 1] if best else 0)) / 2


def fit_thresholds(logits: np.ndarray, targets: np.ndarray) -> list[float]:
    """Return the probability above which to predict each label of a multi-label model."""
    probabilities, targets = logits_to_scores(logits.astype(np.float64), MULTI_LABEL), targets > 0.5
    shared = find_best_threshold(probabilities.ravel(), targets.ravel())
    columns = zip(probabilities.T, targets.T, strict=True)
    return [find_best_threshold(*column) if column[1].sum() >= MIN_POSITIVE_COUNT else shared for column in columns]


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Training diverged: the model's outputs are not finite. Lower learning_rate or new_layers_learning_rate, "
            "or use bf16 in place of fp16."
        )


def score_logits(logits: np.ndarray, targets: np.ndarray, problem_type: str, thresholds: Any) -> dict[str, float]:
    check_finite(logits)
    predictions = logits_to_predictions(logits, problem_type, thresholds)
    references = (targets > 0.5).astype(int) if problem_type == MULTI_LABEL else targets
    return compute_scores(predictions, references, problem_type, logits.shape[1])


def compute_selection_metrics(logits: np.ndarray, targets: np.ndarray, problem_type: str) -> dict[str, float]:
    """Return scores for choosing between models on validation data. Multi-label thresholds are fitted to it first."""
    check_finite(logits)
    thresholds = fit_thresholds(logits, targets) if problem_type == MULTI_LABEL else None
    return score_logits(logits, targets, problem_type, thresholds)


def fit_calibration(parts: PartLogits, config: Any, names: tuple[str, ...] | None = None) -> Calibration:
    """Fit the weights of the parts in `names`, by default all that exist. Other parts get the weight 0."""
    check_finite(parts.network)
    names = names or (("network",) if parts.ngram is None else ("network", "ngram"))
    logits, class_weights = [getattr(parts, name) for name in names], get_calibration_class_weights(config)
    weights, bias = fit_logit_combination(logits, parts.targets, config.task, PRIORS[names], class_weights)
    by_name = dict(zip(names, weights.tolist(), strict=True))
    calibration = Calibration(by_name.get("network", 0.0), by_name.get("ngram", 0.0), bias.tolist())
    if config.task != MULTI_LABEL:
        return calibration
    return replace(calibration, label_thresholds=fit_thresholds(calibration.combine_logits(parts), parts.targets))


@contextmanager
def disable_calibration(model: Any) -> Iterator[None]:
    """Make `model` return the network's uncalibrated logits."""
    values = {name: getattr(model.config, name) for name in UNCALIBRATED}
    model.config.update(UNCALIBRATED)
    try:
        yield
    finally:
        model.config.update(values)


def compute_ngram_logits(model: Any, dataset: Dataset) -> np.ndarray | None:
    if (head := model.ngram_head) is None:
        return None
    batches = batch_by_size(read_ngram_tokens(dataset), len, COUNTING_BATCH_TOKENS)
    return torch.cat([head(copy_indices_to_device(count_ngrams(each), model.device)) for each in batches]).cpu().numpy()


@torch.no_grad()
def compute_network_logits(model: Any, dataset: Dataset) -> np.ndarray:
    logits, was_training = [], model.training
    try:
        with disable_calibration(model.eval()):
            for rows in dataset.iter(BATCH_SIZE):
                batch = {name: torch.as_tensor(field).to(model.device) for name, field in pad_fields(rows, 0).items()}
                logits.append(model(**batch).logits.float().cpu())
    finally:
        model.train(was_training)
    return torch.cat(logits).numpy()


def calibrate_model(model: Any, validation_dataset: Any) -> None:
    """Fit `network_weight`, `ngram_weight`, `logit_bias` and `label_thresholds`, so that scores are probabilities.

    Args:
        model: A trained `GraphTreeForSequenceClassification`, or a PEFT model of one.
        validation_dataset: Encoded rows with a `label` or `labels` column, which the model did not train on.
    """
    dataset = convert_to_dataset(validation_dataset)
    targets, ngram_logits = read_targets(dataset, model), compute_ngram_logits(model, dataset)
    parts = PartLogits(compute_network_logits(model, dataset), ngram_logits, targets)
    model.config.update(asdict(fit_calibration(parts, model.config)))
