"""Group items into batches of a bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Item = TypeVar("Item")


def batch_by_size(
    items: Iterable[Item], get_size: Callable[[Item], int], max_size: int, max_count: float = math.inf
) -> Iterator[list[Item]]:
    """Yield consecutive items whose sizes sum to at most `max_size`. A larger item forms its own batch.

    If iterating over `items` raises an exception, the items before it are yielded first.
    """
    batch: list[Item] = []
    batch_size = 0
    try:
        for item in items:
            size = get_size(item)
            if batch and batch_size + size > max_size:
                yield batch
                batch, batch_size = [], 0
            batch.append(item)
            batch_size += size
            if len(batch) >= max_count:
                yield batch
                batch, batch_size = [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def batch_by_length(
    lengths: ArrayLike, max_padded_size: int, max_padding: float = math.inf
) -> Iterator[NDArray[np.int64]]:
    """Yield the indices of sequences of similar length, longest first.

    Args:
        max_padded_size: The limit on a batch's sequence count times its longest length.
        max_padding: The limit on the padding positions in a batch.
    """
    lengths = np.asarray(lengths, dtype=np.int64)
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        max_length = lengths[remaining[0]]
        padding = np.cumsum(max_length - lengths[remaining[: max(1, max_padded_size // max_length)]])
        count = np.searchsorted(padding, max_padding, side="right")
        yield remaining[:count]
        remaining = remaining[count:]
