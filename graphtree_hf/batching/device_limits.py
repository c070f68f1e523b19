"""The amount of work in one call on each kind of device. Limits change time and memory, never results."""

from dataclasses import dataclass, replace

BYTES_PER_TOKEN = 2_000_000
"""GPU memory reserved for each token. Training a base-size encoder in float32 uses less."""


@dataclass(frozen=True)
class DeviceLimits:
    max_call_tokens: int
    """The limit on tokens in one encoder call, and on words in one chunk of trees."""
    max_padding_tokens: int
    """The padding that costs as much as one more encoder call."""
    max_stored_tokens: int
    """The tokens of a batch whose activations training stores. The backward pass recomputes the rest."""
    merge_tree_kinds: bool
    """Whether both kinds of tree share a schedule, which halves the kernel launches and pads each level."""
    min_tile_size: int
    """The rows of a tree level that attend together, unless a node has more."""


CPU_LIMITS = DeviceLimits(
    max_call_tokens=4096, max_padding_tokens=48, max_stored_tokens=10_000, merge_tree_kinds=False, min_tile_size=16
)
ACCELERATOR_LIMITS = DeviceLimits(
    max_call_tokens=49_152, max_padding_tokens=8192, max_stored_tokens=49_152, merge_tree_kinds=True, min_tile_size=64
)


def get_gpu_limits(memory_bytes: float) -> DeviceLimits:
    """Return the accelerator limits, reduced for a GPU with `memory_bytes` of memory."""
    token_count = min(int(memory_bytes / BYTES_PER_TOKEN), ACCELERATOR_LIMITS.max_call_tokens)
    return replace(ACCELERATOR_LIMITS, max_call_tokens=token_count, max_stored_tokens=token_count)
