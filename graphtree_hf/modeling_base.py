"""The base class of the Graph-Tree models: construction on a pretrained encoder, initialisation and saving."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoTokenizer, PreTrainedModel
from transformers import initialization as init

from .checkpoint_format import NoRemoteCodeExportMixin
from .configuration_graphtree import GraphTreeConfig
from .encoder_loading import HUB_ARGUMENTS, PLACEMENT_ARGUMENTS, load_encoder, load_encoder_config
from .nn.devices import checkpoint_without_cudnn, get_execution_device
from .nn.fusion import GraphTreeFusion
from .nn.graph_attention import GraphAttention, ZeroInitializedLinear
from .nn.ngram_head import NgramHead
from .nn.selector import SentenceSelector
from .nn.tree_transformer import TreeTransformer

SLOW_MODULE_NAMES = {"trees", "downward"}


def build_label_maps(names: Sequence[str]) -> dict[str, Any]:
    if isinstance(names, str) or not len(names) or len(set(map(str, names))) != len(names):
        raise ValueError(f"Labels must be a list of distinct names, not {names!r}.")
    id2label = dict(enumerate(map(str, names)))
    return {"id2label": id2label, "label2id": {name: index for index, name in id2label.items()}}


def build_fusion(config: GraphTreeConfig) -> GraphTreeFusion:
    return GraphTreeFusion(
        encoder_size=config.encoder_config.hidden_size,
        hidden_size=config.hidden_size,
        label_count=config.num_labels,
        tree_kinds=config.tree_kinds,
        tree_residual=config.tree_residual,
        branch_count=config.num_branches,
        head_count=config.num_graph_heads,
        use_document_attention=config.document_pooling == "gat",
        use_downward_propagation=config.num_passes > 1,
        dropout=config.dropout,
    )


class GraphTreePreTrainedModel(NoRemoteCodeExportMixin, PreTrainedModel):
    config: GraphTreeConfig
    config_class = GraphTreeConfig
    base_model_prefix = "graphtree"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _no_split_modules: Any = ["GraphTreeFusion", "OutputLayer"]  # noqa: RUF012
    # The attention implementation is the encoder's, which checks it for itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True

    @property
    def device(self) -> torch.device:
        """The device for inputs, also when the first weights are offloaded and so on the meta device."""
        return get_execution_device(self)

    def post_init(self) -> None:
        super().post_init()
        # FSDP wraps the classes in `_no_split_modules`. Accelerate then wraps the input embeddings, which fails if
        # they are already part of a wrapped module, such as BertEmbeddings, unless they are a unit themselves.
        embeddings, names = self.get_input_embeddings(), set(self._no_split_modules)
        if any(type(module).__name__ in names and embeddings in module.modules() for module in self.modules()):
            self._no_split_modules = names | {type(embeddings).__name__}

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, GraphAttention | NgramHead | SentenceSelector | TreeTransformer | ZeroInitializedLinear):
            module.reset_parameters()
        elif isinstance(module, nn.Linear):
            init.normal_(module.weight, std=0.02)
            if module.bias is not None:
                init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def _set_gradient_checkpointing(
        self, enable: bool = True, gradient_checkpointing_func: Callable = checkpoint, **kwargs: Any
    ) -> None:
        function = partial(checkpoint_without_cudnn, gradient_checkpointing_func)
        super()._set_gradient_checkpointing(enable, function, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a saved Graph-Tree model from a directory or a Hub id."""
        try:
            return super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        except SafetensorError as error:
            raise OSError(
                f"model.safetensors in {pretrained_model_name_or_path} is truncated or corrupt ({error}). "
                "Copy it again."
            ) from None

    def save_pretrained(self, save_directory: str | PathLike[str], *args: Any, **kwargs: Any) -> None:
        super().save_pretrained(save_directory, *args, **kwargs)
        # safetensors ignores the umask and creates its files with mode 600.
        if (config_path := Path(save_directory, "config.json")).exists():
            for path in Path(save_directory).glob("model*.safetensors"):
                shutil.copymode(config_path, path)

    @classmethod
    def from_encoder_pretrained(
        cls, encoder: str | PathLike[str], labels: Sequence[str] | None = None, **kwargs: Any
    ) -> Self:
        """Build a new model on a pretrained encoder.

        Args:
            encoder: A Hub id or a directory.
            labels: The label names, in the order of their ids.
            kwargs: Any `GraphTreeConfig` field; `attn_implementation`, `dtype`, `quantization_config`, `device_map`
                and its offload arguments; `revision`, `token` and the other download arguments. `encoder_config` is a
                dict of the encoder's settings to change.
        """
        hub_arguments = {name: kwargs.pop(name) for name in HUB_ARGUMENTS if name in kwargs}
        placement = {name: value for name in PLACEMENT_ARGUMENTS if (value := kwargs.pop(name, None)) is not None}
        load_arguments = {"attn_implementation": kwargs.pop("attn_implementation", None)}
        load_arguments["dtype"] = kwargs.pop("dtype", torch.float32)
        if unknown := set(kwargs) - {field.name for field in fields(GraphTreeConfig)} - {"num_labels"}:
            raise TypeError(f"GraphTreeConfig has no field {', '.join(sorted(unknown))}.")
        if labels is None and kwargs.get("id2label"):
            labels = [name for _, name in sorted((int(index), name) for index, name in kwargs["id2label"].items())]
        if labels is not None:
            if kwargs.setdefault("num_labels", len(labels)) != len(labels):
                raise ValueError(f"num_labels={kwargs['num_labels']}, but {len(labels)} labels are named.")
            kwargs |= build_label_maps(labels)
        kwargs["encoder_config"] = load_encoder_config(encoder, kwargs.get("encoder_config") or {}, hub_arguments)
        # A checkpoint may be published, so it records a directory's name and not its path.
        kwargs["encoder_name"] = Path(encoder).resolve().name if Path(encoder).exists() else str(encoder)
        try:
            config = GraphTreeConfig(**kwargs)
        except StrictDataclassError as error:
            raise ValueError(str(error.__cause__)) from None

        pretrained = load_encoder(encoder, config.encoder_config, **load_arguments, **hub_arguments)
        config.encoder_config = pretrained.config
        config.encoder_config.name_or_path = config.encoder_name
        model = cls(config, encoder=pretrained)
        # Converting the whole model would also round the encoder's float32 buffers, such as rotary frequencies.
        for module in (model.base_model.score, getattr(model, "classifier", nn.Identity())):
            module.to(pretrained.device, pretrained.dtype)
        if labels is not None:
            model.base_model.initialize_label_vectors(AutoTokenizer.from_pretrained(encoder, **hub_arguments))
        if placement or getattr(pretrained, "is_quantized", False):
            model = model._reload(**load_arguments | {"dtype": pretrained.dtype}, **placement)
        model.base_model.has_untrained_layers, model.explicit_fields = True, set(kwargs)
        return model.eval()

    def _reload(self, **kwargs: Any) -> Self:
        """Load this model's weights with `from_pretrained`.

        PEFT and `Trainer` read the quantizer and the device map from the outer model, not from the encoder.
        """
        encoder_config = self.config.encoder_config
        if hasattr(encoder_config, "quantization_config"):  # The encoder was saved quantized.
            self.config.quantization_config = vars(encoder_config).pop("quantization_config").to_dict()
        model = self.from_pretrained(None, config=self.config, state_dict=self.state_dict(), **kwargs)
        model.name_or_path = model.config.name_or_path = ""
        return model

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.encoder.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.base_model.encoder.set_input_embeddings(value)

    def parameter_groups(
        self, encoder_learning_rate: float, learning_rate: float, slow_factor: float = 0.1
    ) -> list[dict[str, Any]]:
        """Group the trainable parameters for an optimizer: the encoder's at one rate, the new layers' at another.

        The tree cells and the downward layers get `slow_factor` times `learning_rate`. They rewrite the encoder's
        vectors, the cells at every level of a tree, and at the full rate they lower validation accuracy.
        """
        encoder_parameters, groups = set(self.base_model.encoder.parameters()), defaultdict(list)
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                rate = learning_rate * slow_factor if SLOW_MODULE_NAMES & set(name.split(".")) else learning_rate
                groups[encoder_learning_rate if parameter in encoder_parameters else rate].append(parameter)
        return [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]
