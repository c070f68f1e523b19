"""The linear output layer, which also owns the state that must be saved with it."""

from typing import Any

from torch import Tensor

from .label_pooling import LabelPooling
from .linear import UnquantizedLinear
from .ngram_head import NgramHead


class OutputLayer(UnquantizedLinear):
    """A linear layer, with the label pooling of its outputs and an optional n-gram head.

    A PEFT adapter holds the state of this module but no config, so the head and the config fields that training
    changed are attached here. Neither has a `state_dict` key while it is absent.
    """

    ngram_head: NgramHead | None
    adapter_config: Tensor | None
    """JSON bytes. Not a buffer: only the rank that saves has it, and distributed training synchronizes buffers."""

    def __init__(self, hidden_size: int, label_count: int, ngram_feature_count: int = 0) -> None:
        super().__init__(hidden_size, label_count)
        self.label_pooling = LabelPooling()
        self.register_module("ngram_head", NgramHead(ngram_feature_count, label_count) if ngram_feature_count else None)
        self.adapter_config = None

    def set_ngram_head(self, head: NgramHead | None) -> None:
        self.ngram_head = head and head.to(self.weight.device)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.adapter_config is not None:
            destination[f"{prefix}adapter_config"] = self.adapter_config
