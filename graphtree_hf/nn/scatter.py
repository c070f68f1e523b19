"""Reductions over groups of rows: torch-scatter's, or the same in plain torch.

Plain torch runs where torch-scatter is not installed or not built for the device, and while compiling, which its C++
operators break. Each function takes `values` `[row_count, ...]`, each row's `group_index` `[row_count]`, and the
`group_count`.
"""

from importlib.util import find_spec

import torch
from torch import Tensor

if find_spec("torch_scatter"):
    import torch_scatter

    SUPPORTED_DEVICE_TYPES = ("cpu",) if torch_scatter.cuda_version == -1 else ("cpu", "cuda")
else:
    torch_scatter, SUPPORTED_DEVICE_TYPES = None, ("cpu",)


def _can_use_torch_scatter(values: Tensor) -> bool:
    is_supported = torch_scatter is not None and values.device.type in SUPPORTED_DEVICE_TYPES
    return is_supported and not torch.compiler.is_compiling()


def upcast_to_float32(values: Tensor) -> Tensor:
    """Convert half precision, which loses the small terms of a long sum, to float32. Leave float64 unchanged."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _broadcast_rows(vector: Tensor, values: Tensor) -> Tensor:
    return vector.view(-1, *[1] * (values.dim() - 1))


def _sum_groups(values: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    if _can_use_torch_scatter(values):
        return torch_scatter.scatter_sum(values, group_index, dim=0, dim_size=group_count)
    index = _broadcast_rows(group_index, values).expand_as(values)
    return values.new_zeros(group_count, *values.shape[1:]).scatter_add_(0, index, values)


def scatter_sum(values: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    """Return `[group_count, ...]` sums; zero for an empty group."""
    return _sum_groups(upcast_to_float32(values), group_index, group_count).to(values.dtype)


def scatter_mean(values: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    """Return `[group_count, ...]` means; zero for an empty group."""
    sums = _sum_groups(upcast_to_float32(values), group_index, group_count)
    counts = _sum_groups(sums.new_ones(len(group_index)), group_index, group_count).clamp_(min=1)
    return sums.div_(_broadcast_rows(counts, sums)).to(values.dtype)


def scatter_max(values: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    """Return `[group_count, ...]` maxima; zero for an empty group."""
    if _can_use_torch_scatter(values):
        return torch_scatter.scatter_max(values, group_index, dim=0, dim_size=group_count)[0]
    index = _broadcast_rows(group_index, values).expand_as(values)
    return values.new_zeros(group_count, *values.shape[1:]).scatter_reduce(0, index, values, "amax", include_self=False)


def scatter_softmax(values: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    """Return `[row_count, ...]` weights that sum to one within each group."""
    scores = upcast_to_float32(values)
    if _can_use_torch_scatter(values):
        return torch_scatter.scatter_softmax(scores, group_index, dim=0, dim_size=group_count).to(values.dtype)
    weights = (scores - scatter_max(scores.detach(), group_index, group_count).index_select(0, group_index)).exp()
    return (weights / _sum_groups(weights, group_index, group_count).index_select(0, group_index)).to(values.dtype)
