"""The loss of each problem type."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ..problem_types import REGRESSION, SINGLE_LABEL
from .scatter import upcast_to_float32


def compute_task_loss(
    logits: Tensor, labels: Tensor, problem_type: str, class_weights: Sequence[float] | None = None
) -> Tensor:
    """Return an unweighted mean over documents, so that accumulated batches add up to one large batch."""
    logits, labels = upcast_to_float32(logits), labels.to(logits.device)
    weights = None if class_weights is None else logits.new_tensor(class_weights)
    if problem_type == SINGLE_LABEL:
        if labels.is_floating_point() or labels.numel() != len(logits):
            raise ValueError(
                f"A single-label model takes one integer label a document, not {labels.dtype} {list(labels.shape)}. "
                'Pass problem_type="multi_label_classification" or "regression" for other tasks.'
            )
        # Torch's weighted mean divides by the sum of the weights, which cancels them in a batch of one.
        return F.cross_entropy(logits, labels.long().view(-1), weights, reduction="none").mean()
    if labels.numel() != logits.numel():
        raise ValueError(f"{problem_type} takes labels of shape {list(logits.shape)}, not {list(labels.shape)}.")
    targets = labels.to(logits.dtype).view_as(logits)
    if problem_type == REGRESSION:
        errors = (logits - targets).square()
        return (errors if weights is None else errors * weights).mean()
    return F.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)
