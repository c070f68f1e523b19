"""Keep the collective operations of FSDP in the same order on all ranks, whose documents differ in length."""

import sys

import torch
import torch.distributed as dist
from torch import nn

from ..batching.windows import WindowPlan, pad_encoder_calls


def has_fsdp_units(module: nn.Module | None) -> bool:
    """Whether calling `module` gathers parameters from other ranks."""
    if module is None or not (dist.is_available() and dist.is_initialized()):
        return False
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel

    return any(isinstance(each, FSDPModule | FullyShardedDataParallel) for each in module.modules())


def synchronize_encoder_calls(plan: WindowPlan, device: torch.device) -> WindowPlan:
    """Return `plan` with the number of calls, and the recomputed calls, of the rank that has the most."""
    first_recomputed = next((index for index, call in enumerate(plan.calls) if call.recompute), sys.maxsize)
    maxima = torch.tensor([len(plan.calls), -first_recomputed], device=device)
    dist.all_reduce(maxima, dist.ReduceOp.MAX)
    return pad_encoder_calls(plan, call_count=int(maxima[0]), stored_call_count=-int(maxima[1]))
