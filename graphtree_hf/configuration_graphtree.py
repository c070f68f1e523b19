"""The Graph-Tree Fusion Model's configuration."""

from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig

from .checkpoint_format import FORMAT_VERSION, SHIM_MODULE, NoRemoteCodeExportMixin, check_format_version, write_shim
from .problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL

UNCALIBRATED: dict[str, Any] = {
    "network_weight": 1.0,
    "ngram_weight": 0.0,
    "logit_bias": None,
    "label_thresholds": None,
}
UNFITTED: dict[str, Any] = UNCALIBRATED | {
    "ngram_feature_count": 0,
    "target_mean": None,
    "target_scale": None,
    "training_data_digests": None,
}
"""The fields that training fits, with the values that they have in a new model."""
# For each earlier format, the values of the fields that the next format added.
FORMAT_MIGRATIONS: dict[int, dict[str, Any]] = {
    1: {"label_pooling": False},
    2: {"use_ngram_head": False, "tree_residual": False},
}


def get_default_threshold(problem_type: str | None) -> float:
    """Return the default τ. Multi-label confidence has a different scale."""
    return 0.75 if problem_type == MULTI_LABEL else 1.0


@strict
class GraphTreeConfig(NoRemoteCodeExportMixin, PreTrainedConfig):
    """Settings of `GraphTreeModel` and `GraphTreeForSequenceClassification`.

    Args:
        encoder_config: The encoder's whole config; RoBERTa's by default.
        encoder_name: The Hub id or directory name of the pretrained encoder, for the model card.
        hidden_size: The width of the trees and the graph.
        num_branches: Attention branches in a tree cell.
        num_graph_heads: Attention heads in each GAT.
        window_size: The maximum length of an encoder input, its two special tokens included.
        sentence_windows: Encode each sentence alone, as the paper does.
        use_dependency_tree: Build the dependency Tree Transformer (DTT).
        use_constituency_tree: Build the constituency Tree Transformer (CTT).
        tree_residual: Add the mean of a sentence's words to the root states of its trees.
        sentence_pooling: `"trees"`; or, with no trees, the `"mean"` of a sentence's words or its `"cls"` vector.
        document_pooling: `"gat"`, or `"max"` over the selected sentences.
        label_pooling: Let each label of a single-label task weigh the selected sentences separately, as those of a
            multi-label task always do. Otherwise the output layer reads the document vector alone, as in the paper.
        num_passes: Passes from words up to the document. Information propagates down between two passes.
        selection_threshold: τ, the confidence at which a sentence is always selected. 0 selects every sentence.
            The default is 1, or 0.75 with a multi-label `problem_type`.
        auxiliary_loss_weight: The weight of the loss that trains the sentence selector.
        class_weights: A loss weight for each label; for multi-label, the weight of its positives.
            `GraphTreeTrainer` replaces `"balanced"` with weights computed from the training labels.
        dropout: On word vectors and on the document vector.
        use_ngram_head: Let training fit an n-gram head, and add its logits to the network's.
        ngram_feature_count: Fitted. The number of n-grams in the head; 0 if there is no head.
        network_weight: Fitted. The logits are `network_weight * network + ngram_weight * ngram + logit_bias`.
        ngram_weight: Fitted.
        logit_bias: Fitted.
        label_thresholds: Fitted. For multi-label, the probability above which each label applies; 0.5 if `None`.
        target_mean: Fitted. For regression, the network's outputs are `output * target_scale + target_mean`.
        target_scale: Fitted.
        training_data_digests: Fitted. Digests of the data splits, by which `evaluate` recognises training data.
    """

    model_type = "graphtree"
    sub_configs: ClassVar[dict[str, Any]] = {"encoder_config": AutoConfig}
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["sentences", "base_scores", "word_states"]

    encoder_config: Any = None
    encoder_name: str | None = None
    hidden_size: int = 96
    num_branches: int = 6
    num_graph_heads: int = 6
    window_size: int = 256
    sentence_windows: bool = True
    use_dependency_tree: bool = True
    use_constituency_tree: bool = True
    tree_residual: bool = True
    sentence_pooling: Literal["trees", "mean", "cls"] = "trees"
    document_pooling: Literal["gat", "max"] = "gat"
    label_pooling: bool = True
    num_passes: int = 2
    selection_threshold: float | int | None = None
    auxiliary_loss_weight: float | int = 0.3
    class_weights: Any = None
    dropout: float | int = 0.1
    use_ngram_head: bool = True
    ngram_feature_count: int = 0
    network_weight: float | int = 1.0
    ngram_weight: float | int = 0.0
    logit_bias: list[float] | None = None
    label_thresholds: list[float | int] | None = None
    target_mean: list[float] | None = None
    target_scale: list[float] | None = None
    training_data_digests: dict | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        check_format_version(self.format_version, "config.json")
        for version in range(self.format_version, FORMAT_VERSION):
            self.update(FORMAT_MIGRATIONS[version])
        self.format_version = FORMAT_VERSION
        if not isinstance(self.encoder_config, PreTrainedConfig):
            self.encoder_config = AutoConfig.for_model(**(self.encoder_config or {"model_type": "roberta"}))
        super().__post_init__(**kwargs)
        if self.selection_threshold is None:
            self.selection_threshold = get_default_threshold(self.problem_type)
        self.auto_map = {
            "AutoConfig": f"{SHIM_MODULE}.GraphTreeConfig",
            "AutoModel": f"{SHIM_MODULE}.GraphTreeModel",
            "AutoModelForSequenceClassification": f"{SHIM_MODULE}.GraphTreeForSequenceClassification",
        }

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "class_weights" and value is not None and not (isinstance(value, str) and value == "balanced"):
            if isinstance(value, str | dict) or not hasattr(value, "__len__"):
                raise ValueError(f'class_weights={value!r} must be "balanced" or a list with one number a label.')
            value = [float(weight) for weight in value]  # Arrays and tensors are not JSON.
        super().__setattr__(name, value)

    def validate_sizes(self) -> None:
        for name, minimum in {
            "hidden_size": 1,
            "num_branches": 1,
            "num_graph_heads": 1,
            "num_passes": 1,
            "window_size": 3,
            "auxiliary_loss_weight": 0,
        }.items():
            if getattr(self, name) < minimum:
                raise ValueError(f"{name}={getattr(self, name)} must be at least {minimum}.")
        for name in ("num_branches", "num_graph_heads"):
            if self.hidden_size % getattr(self, name):
                raise ValueError(f"hidden_size={self.hidden_size} must be a multiple of {name}={getattr(self, name)}.")
        for name in ("selection_threshold", "dropout"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name}={getattr(self, name)} must be between 0 and 1.")

    def validate_trees(self) -> None:
        if self.sentence_pooling == "trees" and not self.tree_kinds:
            raise ValueError('Both trees are off. For a model without trees, pass sentence_pooling="mean" or "cls".')

    def validate_label_lists(self) -> None:
        for name in ("class_weights", "logit_bias", "label_thresholds", "target_mean", "target_scale"):
            if isinstance(values := getattr(self, name), list) and len(values) != self.num_labels:
                raise ValueError(
                    f"{name} has {len(values)} entries for {self.num_labels} labels. "
                    f"Pass one for each label, or {name}=None."
                )

    @property
    def tree_kinds(self) -> list[str]:
        is_used = {"dependency": self.use_dependency_tree, "constituency": self.use_constituency_tree}
        return [kind for kind in is_used if is_used[kind] and self.sentence_pooling == "trees"]

    @property
    def label_names(self) -> list[str]:
        """The names in the order of their ids, whatever the order of `id2label`."""
        return [self.id2label[index] for index in range(self.num_labels)]

    @property
    def task(self) -> str:
        """`problem_type`, or what `num_labels` implies if that is not set."""
        return self.problem_type or (REGRESSION if self.num_labels == 1 else SINGLE_LABEL)

    @property
    def uses_selection(self) -> bool:
        """Whether sentences can be dropped. A regression output or a single output has no confidence."""
        return bool(self.selection_threshold) and self.num_labels > 1 and self.task != REGRESSION

    @property
    def uses_label_pooling(self) -> bool:
        """Whether each output reads its own average of the selected sentences."""
        return self.label_pooling if self.task == SINGLE_LABEL else self.task != REGRESSION

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> PreTrainedConfig:
        return self.encoder_config

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Build a config from a saved one. Fitted values are reset if `kwargs` changes what they were fitted for."""
        if config_dict.get("model_type", cls.model_type) != cls.model_type:
            raise ValueError(
                f"This is a {config_dict['model_type']!r} checkpoint, not a Graph-Tree one. To build a new model on "
                "that encoder, call from_encoder_pretrained."
            )
        changes: dict[str, Any] = {}
        if "id2label" in config_dict:
            label_count, problem_type = len(config_dict["id2label"]), config_dict.get("problem_type")
            if kwargs.get("num_labels", len(kwargs.get("id2label") or config_dict["id2label"])) != label_count:
                changes |= UNFITTED | {"class_weights": None}
            if problem_type and kwargs.get("problem_type", problem_type) != problem_type:
                changes |= UNFITTED
            if kwargs.get("num_labels") == 1 != label_count:
                changes["problem_type"] = None
        if kwargs.get("use_ngram_head") is False and config_dict.get("ngram_feature_count"):
            changes |= UNCALIBRATED | {"ngram_feature_count": 0}
        return super().from_dict(config_dict | changes, **kwargs)

    def save_pretrained(self, save_directory: str | PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        super().save_pretrained(save_directory, **kwargs)
        write_shim(save_directory)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", None) or Path(save_directory).name, **kwargs)
