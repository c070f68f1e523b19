"""The optimizer's parameter groups, and the initial values of the output biases."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Trainer

from ..problem_types import MULTI_LABEL, REGRESSION
from .arguments import get_recipe_value


class GroupedRateTrainer(Trainer):
    """A `Trainer` that takes its learning rates from the model's `parameter_groups` method."""

    optimizer_cls_and_kwargs: Any

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        """The stock patterns miss the tree cells' `norm_weight`."""
        return [name for name in super().get_decay_parameter_names(model) if not name.endswith("norm_weight")]

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        model, custom = self.accelerator.unwrap_model(self.model), self.optimizer_cls_and_kwargs
        optimizer_class, settings = custom or self.get_optimizer_cls_and_kwargs(self.args, model)
        if issubclass(optimizer_class, torch.optim.Optimizer):  # A factory, such as Muon's, groups parameters itself.
            settings = {"params": self.build_parameter_groups(model)} | settings
        self.optimizer_cls_and_kwargs = optimizer_class, settings
        try:
            return super().create_optimizer(*args, **kwargs)
        finally:
            self.optimizer_cls_and_kwargs = custom

    def build_parameter_groups(self, model: Any) -> list[dict[str, Any]]:
        """Split each learning-rate group in two, so that biases and normalisation weights get no weight decay."""
        decay_names = set(self.get_decay_parameter_names(model))
        decayed = {parameter for name, parameter in model.named_parameters() if name in decay_names}
        rates = (get_recipe_value(self.args, name) for name in ("new_layers_learning_rate", "slow_layers_factor"))
        groups = [
            group
            | {
                "params": [parameter for parameter in group["params"] if (parameter in decayed) == decays],
                "weight_decay": self.args.weight_decay if decays else 0.0,
            }
            for group in model.parameter_groups(self.args.learning_rate, *rates)
            for decays in (True, False)
        ]
        return [group for group in groups if group["params"]]


@torch.no_grad()
def initialize_prior_biases(targets: np.ndarray, problem_type: str, *biases: Tensor) -> None:
    """Set each of `biases` to the log-frequencies of the labels, so that no steps are spent on learning them."""
    if problem_type == REGRESSION:
        return
    for bias in biases:
        if problem_type == MULTI_LABEL:
            prior = torch.from_numpy((targets.sum(0) + 0.5) / (len(targets) + 1)).logit()
        else:
            prior = torch.from_numpy(np.bincount(targets, minlength=len(bias)) + 0.5).log()
            prior -= prior.mean()
        bias.copy_(prior)


def compute_balanced_weights(targets: np.ndarray, problem_type: str, label_count: int) -> list[float]:
    """Return scikit-learn's "balanced" class weights or, for multi-label, each label's negatives over its positives."""
    if problem_type == REGRESSION:
        raise ValueError('class_weights="balanced" needs classes, and this is a regression task. Remove it.')
    if problem_type == MULTI_LABEL:
        counts = targets.sum(0)
        weights = (len(targets) - counts) / counts.clip(min=1)
    else:
        counts = np.bincount(targets, minlength=label_count)
        weights = len(targets) / (np.count_nonzero(counts) * counts.clip(min=1))
    return np.where((counts > 0) & (weights > 0), weights, 1.0).tolist()
