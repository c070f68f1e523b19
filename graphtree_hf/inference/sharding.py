"""Spread a stream of chunks over the processes of a `torch.distributed` group."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from torch import distributed


def _run_collective(collective: Callable[..., Any], *args: Any) -> None:
    try:
        collective(*args)
    except RuntimeError as error:
        raise ConnectionError(f"Rank {distributed.get_rank()} lost its connection to another process.") from error


def map_on_all_ranks(
    function: Callable[[Iterable[list[Any]]], Iterator[list[Any]]], chunks: Iterable[list[Any]]
) -> Iterator[list[Any]]:
    """Yield `function(chunks)` on rank 0, with the items of each chunk divided among all ranks.

    Every rank must exhaust this iterator. Only rank 0 reads `chunks` and yields, so the input may be a pipe and the
    machines need no shared file system.

    Args:
        function: Maps each chunk to one output for each item. How far it reads ahead must not depend on the data,
            so that all ranks issue their collectives in the same order.
    """
    is_main, world_size = distributed.get_rank() == 0, distributed.get_world_size()

    def scatter_chunks() -> Iterator[list[Any]]:
        for chunk in chain(chunks if is_main else (), repeat(None)):
            shards = [None if chunk is None else chunk[rank::world_size] for rank in range(world_size)]
            received: list[Any] = [None]
            _run_collective(distributed.scatter_object_list, received, shards if is_main else None)
            if received[0] is None:
                return
            yield received[0]

    for shard_outputs in function(scatter_chunks()):
        gathered: list[Any] = [None] * world_size
        _run_collective(distributed.gather_object, shard_outputs, gathered if is_main else None)
        if is_main:
            outputs = [None] * sum(map(len, gathered))
            for rank in range(world_size):
                outputs[rank::world_size] = gathered[rank]
            yield outputs
