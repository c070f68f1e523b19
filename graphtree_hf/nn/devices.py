"""Device-specific behaviour: limits, index transfer and the choice of attention kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import has_offloaded_params
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..batching import device_limits
from ..batching.device_limits import DeviceLimits
from .compilation import compile_callees_only


def get_execution_device(module: nn.Module) -> torch.device:
    """Return the device on which the first layer of `module` runs. Offloaded weights are elsewhere between calls."""
    # DataParallel's replicas have weights but no `parameters()`.
    leaves = (each for each in module.modules() if not any(True for _ in each.children()))
    layer: Any = next(each for each in leaves if isinstance(getattr(each, "weight", None), Tensor))
    if has_offloaded_params(layer):
        return torch.device(layer._hf_hook.execution_device)
    if hasattr(layer.weight, "device_mesh"):  # FSDP has sharded it.
        return torch.empty(0, device=layer.weight.device_mesh.device_type).device
    return layer.weight.device


def get_device_limits(device: torch.device) -> DeviceLimits:
    if device.type == "cuda":
        fraction = torch.cuda.get_per_process_memory_fraction(device)
        return device_limits.get_gpu_limits(fraction * torch.cuda.get_device_properties(device).total_memory)
    return device_limits.CPU_LIMITS if device.type == "cpu" else device_limits.ACCELERATOR_LIMITS


def _map_arrays(function: Callable[[np.ndarray], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return function(value)
    if not isinstance(value, list | tuple):
        return value
    items = [_map_arrays(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def copy_indices_to_device(plan: Any, device: torch.device) -> Any:
    """Replace the integer arrays in nested tuples and lists with tensors on `device`, in one transfer."""
    arrays: list[np.ndarray] = []
    _map_arrays(arrays.append, plan)
    flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays], dtype=np.int64))
    # Only CUDA keeps the source of a non-blocking copy alive, and only if the source is pinned.
    flat = flat.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else flat.to(device)
    parts = iter(flat.split([array.size for array in arrays]))
    return _map_arrays(lambda array: next(parts).view(array.shape), plan)


@compile_callees_only
def call_with_recomputation(function: Callable[..., Tensor], *args: Any, recompute: bool) -> Tensor:
    """Call `function`. With `recompute`, the backward pass recomputes its activations instead of storing them."""
    if recompute and torch.is_grad_enabled():
        return checkpoint(function, *args, use_reentrant=False)
    return function(*args)


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """Disable cuDNN's attention kernel, which torch prefers on recent GPUs and which builds a plan for each shape."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        if was_enabled:  # Otherwise a call in another thread may be the one that restores it.
            torch.backends.cuda.enable_cudnn_sdp(True)


def checkpoint_without_cudnn(checkpoint_function: Callable, function: Callable, *args: Any, **kwargs: Any) -> Any:
    """Checkpoint `function` so that its recomputation uses the same attention kernel as its first call."""
    if not torch.compiler.is_compiling():  # A compiled graph has chosen its kernel, and cannot trace the switch.
        function = disable_cudnn_attention()(function)
    return checkpoint_function(function, *args, **kwargs)
