"""Fit a weighted sum of several models' logits, for the log loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize

from ..nn.loss import compute_task_loss
from ..problem_types import REGRESSION, SINGLE_LABEL

MAX_LOGIT_COUNT = 4_000_000
"""Of each model. A few weights and one bias a label need no more, so larger inputs are subsampled."""


class Prior(NamedTuple):
    """Gaussian priors, which dominate on a small data set."""

    weights: Sequence[float]
    weight_deviation: float
    bias_deviation: float


@torch.inference_mode(False)
@torch.enable_grad()
def fit_logit_combination(
    logits: Sequence[np.ndarray],
    targets: np.ndarray,
    problem_type: str,
    prior: Prior,
    class_weights: Sequence[float] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative `weights` and the `bias` of `Σ weights[i] * logits[i] + bias` with the least loss.

    Args:
        logits: `[document_count, label_count]` for each model.
    """
    document_count, label_count = logits[0].shape
    rows = np.random.default_rng(0).permutation(document_count)[: max(MAX_LOGIT_COUNT // label_count, 1)]
    inputs, labels = torch.from_numpy(np.stack([each[rows] for each in logits])).double(), torch.tensor(targets[rows])
    center, scale = torch.zeros(label_count).double(), torch.ones(label_count).double()
    if problem_type == REGRESSION:
        center, scale = labels.double().mean(0), labels.double().std(0, correction=0)
        scale = scale.where(scale > 0, 1.0)
        inputs, labels = (inputs - center) / scale, (labels - center) / scale
    term_count = len(rows) if problem_type == SINGLE_LABEL else labels.numel()

    def compute_objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        weights, shift, bias = parameters.split([len(logits), 1, label_count])
        combined = torch.tensordot(weights, inputs, 1) + shift + bias
        loss = term_count * compute_task_loss(combined, labels, problem_type, class_weights)
        loss += ((weights - torch.tensor(prior.weights)) / prior.weight_deviation).square().sum() / 2
        loss += (torch.cat([shift / 2, bias]) / prior.bias_deviation).square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    initial = np.concatenate([prior.weights, np.zeros(1 + label_count)])
    bounds = [(0, None)] * len(logits) + [(None, None)] * (1 + label_count)
    values = minimize(compute_objective, initial, method="L-BFGS-B", jac=True, bounds=bounds).x
    weights, bias = values[: len(logits)], values[len(logits)] + values[len(logits) + 1 :]
    return weights, bias * scale.numpy() + (1 - weights.sum()) * center.numpy()
