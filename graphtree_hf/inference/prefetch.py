"""Overlap reading, parsing and the model with background threads, in order and in bounded memory."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any, TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

QUEUE_SIZE = 32


def map_with_prefetch(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """Like `map`, but compute the next output in a background thread while the caller uses the current one.

    `items` is iterated in the calling thread, exactly one item ahead of the output.
    """
    futures: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(1, "graphtree-prefetch") as executor:
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > 1:
                yield futures.popleft().result()
        if futures:
            yield futures.popleft().result()


def batch_with_timeout(
    items: Iterable[Item], get_size: Callable[[Item], int], max_size: int, max_count: int, timeout: float
) -> Iterator[list[Item]]:
    """Read `items` in a background thread, and yield a batch when it is full or `timeout` seconds old.

    While no item arrives the batches are empty, which flushes `map_with_prefetch`. `items` must not raise.
    """
    queue: Queue[Item | None] = Queue(QUEUE_SIZE)
    is_closed = Event()

    def fill_queue(stdin_reference: Any) -> None:
        # The reference keeps interpreter shutdown from closing `sys.stdin`, which aborts if this thread is reading it.
        try:
            for item in items:
                queue.put(item)
                if is_closed.is_set():
                    return
        finally:
            queue.put(None)

    Thread(target=fill_queue, args=[sys.stdin], name="graphtree-reader", daemon=True).start()
    try:
        is_exhausted = False
        while not is_exhausted:
            batch: list[Item] = []
            batch_size, deadline = 0, time.monotonic() + timeout
            with suppress(Empty):
                while batch_size < max_size and len(batch) < max_count:
                    item = queue.get(timeout=max(deadline - time.monotonic(), 0))
                    if item is None:
                        is_exhausted = True
                        break
                    batch.append(item)
                    batch_size += get_size(item)
            yield batch
    finally:
        is_closed.set()
        while not queue.empty():
            queue.get()
