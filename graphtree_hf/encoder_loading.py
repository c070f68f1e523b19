"""Load and check the pretrained encoder."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import logging

HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
PLACEMENT_ARGUMENTS = ("quantization_config", "device_map", "max_memory", "offload_folder", "offload_buffers")
SUGGESTION = (
    "Use one such as FacebookAI/roberta-base, answerdotai/ModernBERT-base or sentence-transformers/all-MiniLM-L6-v2."
)


def disable_attention_dropout(config: PreTrainedConfig) -> PreTrainedConfig:
    """On a CPU, attention dropout disables the fused kernel and stores every attention matrix. Other dropout stays."""
    config.update({key: 0.0 for key in ("attention_probs_dropout_prob", "attention_dropout") if hasattr(config, key)})
    return config


def load_encoder_config(
    name: str | PathLike[str], overrides: Mapping[str, Any], hub_arguments: Mapping[str, Any]
) -> PreTrainedConfig:
    config = AutoConfig.from_pretrained(name, **hub_arguments)
    if config.model_type == "graphtree":
        raise ValueError(f"{name} is a Graph-Tree checkpoint. Load it with from_pretrained.")
    is_causal = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    if config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES or is_causal:
        raise ValueError(f"{name} is a {config.model_type!r} model, not a bidirectional text encoder. {SUGGESTION}")
    if unknown := [key for key in overrides if not hasattr(config, key)]:
        raise ValueError(f"encoder_config: {type(config).__name__} has no field {', '.join(unknown)}.")
    disable_attention_dropout(config).update(dict(overrides))
    return config


def load_encoder(name: str | PathLike[str], config: PreTrainedConfig, **kwargs: Any) -> PreTrainedModel:
    """Load the encoder without its pre-training head and pooler. `kwargs` go to `AutoModel.from_pretrained`."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # The load report would list those two parts.
    try:
        encoder, report = AutoModel.from_pretrained(name, config=config, output_loading_info=True, **kwargs)
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"{name} lacks {len(missing)} of the encoder's weights, {missing[0]} among them.")
    check_padding_is_masked(remove_pooler(encoder), str(name))
    return encoder


def remove_pooler(encoder: PreTrainedModel) -> PreTrainedModel:
    """A pooler would get no gradient, which distributed training rejects."""
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder


@torch.no_grad()
def check_padding_is_masked(encoder: PreTrainedModel, name: str) -> None:
    """Raise unless the encoder runs on token ids alone and its states do not depend on padding."""
    unsupported = f"{name} ({encoder.config.model_type}) cannot be the encoder"
    mask = torch.tensor([[1, 1, 1, 1, 0, 0, 0, 0]], device=encoder.device)
    input_ids = torch.arange(5, 13, device=encoder.device)[None]
    try:
        first, second = (
            encoder(input_ids=ids, attention_mask=mask, return_dict=True).last_hidden_state[0, :4].float()
            for ids in (input_ids, input_ids + 8 * (1 - mask))
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{unsupported}: it fails without its pooler or extra inputs ({error}). {SUGGESTION}"
        ) from None
    # Dynamic quantization computes its scales over padding too, which changes the states slightly.
    if (first - second).norm() > (0.1 if getattr(encoder, "is_quantized", False) else 1e-3) * first.norm():
        raise ValueError(f"{unsupported}: its states depend on padding, and so on the other documents. {SUGGESTION}")


def check_window_size(encoder: PreTrainedModel, window_size: int) -> None:
    limit = getattr(encoder.config, "max_position_embeddings", window_size)
    positions = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding_index := getattr(positions, "padding_idx", None)) is not None:
        limit -= padding_index + 1  # RoBERTa's positions start after its padding index.
    if window_size > limit:
        raise ValueError(f"window_size={window_size} is more than the encoder's {limit} positions.")


def encode_label_names(
    encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, names: Sequence[str], window_size: int
) -> Tensor:
    """Return `[label_count, encoder_size]`, the mean state of each name's tokens."""
    was_training, vectors = encoder.training, []
    encoder.eval()
    for name in names:
        encoding = tokenizer.backend_tokenizer.encode(name.replace("_", " "))
        ids = torch.tensor([encoding.ids[: min(sum(encoding.attention_mask), window_size)]], device=encoder.device)
        vectors.append(encoder(input_ids=ids).last_hidden_state[0, 1:-1].mean(0))
    encoder.train(was_training)
    return torch.stack(vectors)
