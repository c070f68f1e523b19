"""Choose the floating-point precision of inference."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def has_native_bf16(device: torch.device) -> bool:
    """Whether `device` is a CUDA GPU that computes in bfloat16 without emulation."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def resolve_bf16(device: torch.device, bf16: bool | None) -> bool:
    """Return `bf16`, or for `None` whether `device` supports it natively."""
    return has_native_bf16(device) if bf16 is None else bf16


def create_autocast_context(device: torch.device, bf16: bool | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16) if resolve_bf16(device, bf16) else nullcontext()
