"""An attention implementation named "varlen": FlashAttention 2 from torch's own kernels, with sliding windows.

It gives ModernBERT the speed that it has with the flash-attn package, which would have to be compiled.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "varlen"


def compute_sequence_starts(batch_size: int, kv_length: int, attention_mask: Tensor, **_: Any) -> Tensor:
    """Return the offset of each row and of its padding, which is a separate sequence."""
    starts = torch.arange(batch_size + 1, device=attention_mask.device) * kv_length
    return torch.cat([starts, starts[:-1] + attention_mask.sum(1)]).unique().int()


def compute_attention(
    _: Any, query: Tensor, key: Tensor, value: Tensor, starts: Tensor, sliding_window: int | None = None, **__: Any
) -> tuple[Tensor, None]:
    batch_size, head_count, length, head_size = query.shape
    rows = (each.transpose(1, 2).flatten(0, 1).to(value.dtype) for each in (query, key, value))
    radius = (sliding_window or 0) - 1
    output = varlen_attn(*rows, starts, starts, length, length, window_size=(radius, radius))
    return output.view(batch_size, length, head_count, head_size), None


AttentionInterface.register(NAME, compute_attention)
AttentionMaskInterface.register(NAME, compute_sequence_starts)
