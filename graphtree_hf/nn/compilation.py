"""Restrict `torch.compile` to the encoder.

Everything else follows a plan that NumPy builds from the values of a batch, so it would recompile for each batch. The
functions on the path from `forward` to the encoder are `compile_callees_only`, and all others that they call are
`never_compile`.
"""

import torch
from torch import Tensor

never_compile = torch.compiler.disable
compile_callees_only = torch.compiler.disable(recursive=False)


@never_compile
def mark_shape_dynamic(tensor: Tensor | None) -> Tensor | None:
    """Return a copy on whose shape the compiler does not specialize. For a view it would also guard on the base."""
    if tensor is not None:
        tensor = tensor.clone()
        torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))
    return tensor
