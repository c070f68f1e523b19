"""Index arithmetic on flat arrays that consist of consecutive segments."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
PlanIndices: TypeAlias = Any
"""An index array of a plan: NumPy on the host, and a tensor after `nn.devices.copy_indices_to_device`."""


def find_segment_starts(segment_index: Indices) -> Indices:
    """Return the position at which each run of equal values begins."""
    return np.flatnonzero(np.diff(segment_index, prepend=-1))


def enumerate_segments(sizes: Indices) -> Indices:
    """Return `0, 1, ..., size - 1` for each of `sizes`, concatenated."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def find_padded_rows(segment_index: Indices, width: int) -> Indices:
    """Return each item's index in a flattened `[segment_count, width]` array."""
    return segment_index * width + enumerate_segments(np.bincount(segment_index))


def pack_into_bins(boundaries: Indices, segment_index: Indices, capacity: int) -> Indices:
    """Return the first item of each bin. A bin takes one segment's items in order until the next would not fit.

    Args:
        boundaries: The offset of each item, and then the end of the last. No item is larger than `capacity`.
        segment_index: Each item's segment, in ascending order.
    """
    item_count = len(segment_index)
    first_excluded = np.searchsorted(boundaries, boundaries[:-1] + capacity, side="right") - 1
    next_start = np.append(np.minimum(first_excluded, np.bincount(segment_index).cumsum()[segment_index]), item_count)
    # Pointer doubling: each iteration doubles the number of known bin starts.
    starts = np.zeros(1, dtype=np.int64)
    while starts[-1] < item_count:
        starts, next_start = np.append(starts, next_start[starts]), next_start[next_start]
    return starts[starts < item_count]
