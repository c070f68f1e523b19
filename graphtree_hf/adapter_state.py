"""The `state_dict` hooks by which a PEFT adapter saves and restores the n-gram head and config fields."""

import json
import re
from typing import Any

import torch
from torch import Tensor, nn

from .configuration_graphtree import UNFITTED
from .modeling_base import build_fusion
from .nn.ngram_head import NgramHead
from .nn.output_layer import OutputLayer

TRAINED_FIELDS = (*UNFITTED, "problem_type", "selection_threshold", "use_ngram_head", "class_weights")
"""The config fields that training can change."""
ARCHITECTURE_FIELDS = ("hidden_size", "sentence_windows", "tree_residual")
"""The config fields whose defaults differ between formats."""


def prepare_for_saving(model: Any, *_: Any) -> None:
    """If PEFT has wrapped the output layer, put the config fields in the state of the active adapter's copy."""
    if not hasattr(model.classifier, "modules_to_save"):
        model.classifier.adapter_config = None
        return
    values = {name: getattr(model.config, name) for name in (*TRAINED_FIELDS, *ARCHITECTURE_FIELDS)}
    for name, layer in model.classifier.modules_to_save.items():
        if name in model.classifier.active_adapters or layer.adapter_config is None:
            layer.adapter_config = torch.tensor(list(json.dumps(values).encode()), dtype=torch.uint8)


def prepare_for_loading(model: Any, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Apply the adapter config in `state_dict`, and allocate the n-gram head that it holds.

    PEFT renames only the keys that the layer already has, so the others are moved to the adapter's copy here.
    """
    pattern = re.compile(rf"{re.escape(prefix)}(classifier(?:\.modules_to_save\.([^.]+))?)\.weight")
    for path, adapter_name in [match.groups() for key in state_dict if (match := pattern.fullmatch(key))]:
        for key in [key for key in state_dict if key.startswith(f"{prefix}classifier.")]:
            if (name := key.removeprefix(f"{prefix}classifier.")).startswith(("ngram_head.", "adapter_config")):
                state_dict[f"{prefix}{path}.{name}"] = state_dict.pop(key)
        if (data := state_dict.pop(f"{prefix}{path}.adapter_config", None)) is not None:
            _apply_adapter_config(model, adapter_name, json.loads(bytes(data.tolist())))
            model.get_submodule(path).adapter_config = data
        elif adapter_name and model.graphtree.has_untrained_layers:
            # An adapter of format 1 or 2 stores no config, and its base was built with the defaults of that format.
            values = {
                "hidden_size": state_dict[f"{prefix}{path}.weight"].shape[1],
                "sentence_windows": "sentence_windows" in model.explicit_fields and model.config.sentence_windows,
                "tree_residual": False,
            }
            _apply_adapter_config(model, adapter_name, values)
        layer, weight = model.get_submodule(path), state_dict.get(f"{prefix}{path}.ngram_head.weight")
        if weight is not None and (layer.ngram_head is None or layer.ngram_head.weight.shape != weight.shape):
            layer.set_ngram_head(NgramHead(*weight.shape))
            model.config.ngram_feature_count = len(weight)


def _apply_adapter_config(model: Any, adapter_name: str, values: dict[str, Any]) -> None:
    """Update the config, and rebuild the adapter's copies of the new layers if their architecture changes."""
    config = model.config
    is_unchanged = all(getattr(config, name) == values[name] for name in ARCHITECTURE_FIELDS)
    config.update(values)
    if is_unchanged:
        return
    layers: dict[Any, nn.Module] = {
        model.graphtree.score: build_fusion(config),
        model.classifier: OutputLayer(config.hidden_size, config.num_labels),
    }
    for wrapper, layer in layers.items():
        previous = wrapper.modules_to_save[adapter_name]
        parameter = next(previous.parameters())
        layer.to(parameter).train(previous.training).requires_grad_(parameter.requires_grad)
        wrapper.modules_to_save[adapter_name] = layer
