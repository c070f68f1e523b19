"""Train on a frozen encoder's vectors as if they had zero mean and a fixed length.

Most of a RoBERTa or ModernBERT vector is common to all words. A frozen encoder cannot reduce that component, and it
dominates the differences between documents.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn

TARGET_LENGTH = 6.0
"""The root mean square length of a standardized vector."""
MAX_SAMPLE_COUNT = 2000


def compute_mean_and_scale(dataset: Dataset) -> tuple[Tensor, Tensor]:
    """Return the mean of `word_vectors`, each document weighted equally, and the factor that gives `TARGET_LENGTH`."""
    rows = np.random.default_rng(0).permutation(len(dataset))[:MAX_SAMPLE_COUNT].tolist()
    vectors = (torch.as_tensor(dataset[row]["word_vectors"]).double() for row in rows)
    mean, mean_square = torch.stack([torch.stack([each.mean(0), each.square().mean(0)]) for each in vectors]).mean(0)
    deviation = (mean_square - mean**2).sum().clamp(min=1e-6).sqrt()
    return mean.float(), (TARGET_LENGTH / deviation).float()


@contextmanager
def standardize_inputs(layer: nn.Linear, dataset: Dataset, is_trained: bool) -> Iterator[None]:
    """Within the block `layer` reads standardized vectors. Afterwards, and in every checkpoint, it reads raw ones.

    Args:
        is_trained: Whether the weights of `layer` were trained on raw vectors, so that its outputs must not change.
    """
    mean, scale = (value.to(layer.weight) for value in compute_mean_and_scale(dataset))

    def convert_to_raw(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        weight = state[f"{prefix}weight"] = state[f"{prefix}weight"] * scale.to(state[f"{prefix}weight"])
        state[f"{prefix}bias"] = state[f"{prefix}bias"] - weight @ mean.to(weight)

    def convert_to_standardized(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if f"{prefix}weight" in state:
            weight, bias = (state[prefix + name].to(mean) for name in ("weight", "bias"))
            state[f"{prefix}weight"], state[f"{prefix}bias"] = weight / scale, bias + weight @ mean

    raw_state = layer.state_dict()
    try:
        with (
            layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - mean.to(inputs[0])) * scale.to(inputs[0])),
            layer.register_state_dict_post_hook(convert_to_raw),
            layer.register_load_state_dict_pre_hook(convert_to_standardized),
        ):
            if is_trained:
                layer.load_state_dict(raw_state)
            try:
                yield
            finally:
                raw_state = layer.state_dict()
    finally:
        layer.load_state_dict(raw_state)
