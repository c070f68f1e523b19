"""A process pool that parses batches in order, and that starts in the background once there is enough text."""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec

import psutil
import torch
from joblib.externals import loky
from joblib.externals.loky.process_executor import ShutdownExecutorError
from threadpoolctl import threadpool_limits

from .batch_parser import Batch, BatchParser, ParsedBatch
from .segmentation import split_into_blocks

logger = logging.getLogger(__name__)

MIN_CHARACTERS_FOR_WORKERS = 350_000
"""Not counting spaces. Parsing this much takes several times as long as starting a worker."""
MAX_DEFAULT_WORKERS = 16
WORKER_MEMORY_BYTES = 2**30
IDLE_TIMEOUT_SECONDS = 300
PENDING_BATCHES_PER_WORKER = 2
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "CUDA_VISIBLE_DEVICES": "",
}

_IMPORTING_PID = os.getpid()
_pools: dict[tuple[BatchParser, int], "WorkerPool"] = {}
_worker_parser: BatchParser
"""Set in worker processes only."""


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PID


def _is_worker_process() -> bool:
    """Whether this is a worker of any pool, such as a `DataLoader` or `datasets.map`, which uses `multiprocess`."""
    modules = (sys.modules.get(name) for name in ("multiprocessing", "multiprocess"))
    return is_forked() or any(module and module.parent_process() for module in modules)


@cache
def _count_available_workers() -> int:
    """Return this process's share of the machine's cores and free memory, in workers."""
    capacity = min(loky.cpu_count(), psutil.virtual_memory().available // WORKER_MEMORY_BYTES)
    return capacity // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def resolve_worker_count(worker_count: int | None) -> int:
    """Return the number of processes to parse in; 1 means this process alone."""
    if worker_count is not None and (not isinstance(worker_count, int) or worker_count < 1):
        raise ValueError(f"worker_count={worker_count!r} must be a positive integer, or None to use every core.")
    if _is_worker_process():
        return 1
    # torch's thread count follows OMP_NUM_THREADS and torch.set_num_threads.
    return worker_count or max(1, min(_count_available_workers(), torch.get_num_threads(), MAX_DEFAULT_WORKERS))


def _build_initializer() -> Callable[[bytes], None]:
    """Return a closure, which loky pickles by value, so that it runs before the worker imports this package."""
    parent_pid, module_name, package_spec = os.getpid(), __name__, sys.modules[__name__.partition(".")[0]].__spec__
    assert package_spec is not None, "an imported package has a spec"

    def initialize_worker(pickled_parser: bytes) -> None:
        def exit_with_parent() -> None:
            # Windows does not reassign the parent of an orphan.
            while os.getppid() == parent_pid if os.name == "posix" else psutil.pid_exists(parent_pid):
                time.sleep(0.2)
            os._exit(1)

        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
        threading.Thread(target=exit_with_parent, daemon=True).start()
        # The package's __init__ imports the model, which would double a worker's start-up time.
        sys.modules.setdefault(package_spec.name, module_from_spec(package_spec))
        import_module(module_name)._set_worker_parser(pickle.loads(pickled_parser))

    return initialize_worker


def _set_worker_parser(parser: BatchParser) -> None:
    global _worker_parser
    _worker_parser = parser
    with suppress(Exception):  # The pool's first task raises the same error, in the parent process.
        _warm_up_worker()


def _warm_up_worker() -> None:
    _worker_parser([(0, block) for block in split_into_blocks("This sentence loads both parsers.")])


def _parse_in_worker(batch: Batch) -> ParsedBatch:
    return _worker_parser(batch)


class WorkerPool:
    """Applies a `BatchParser` in worker processes while they are running, and otherwise in this process."""

    def __init__(self, parser: BatchParser, worker_count: int) -> None:
        self.parser, self.worker_count = parser, worker_count
        self.character_count = 0
        """The amount of text that has been requested since the workers last stopped."""
        self.is_ready = False
        self._has_failed = False
        self._executor: loky.ProcessPoolExecutor | None = None
        self._startup_finished = threading.Event()
        self._last_use_time = time.monotonic()
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start the workers in the background, unless they are running or have failed before."""
        with self._lock:
            if self._executor is not None or self._has_failed:
                return
            try:
                _stop_pools_at_exit()
                self._executor = loky.ProcessPoolExecutor(
                    self.worker_count,
                    initializer=_build_initializer(),
                    initargs=(pickle.dumps(self.parser),),
                    env=WORKER_ENVIRONMENT,
                )
            except (OSError, RuntimeError) as error:  # For example, the system has no semaphores.
                self._report_failure(error)
                return
            self._startup_finished.clear()
            threading.Thread(target=self._supervise, args=(self._executor,), daemon=True).start()

    def wait_until_ready(self) -> None:
        if self._executor is not None:
            self._startup_finished.wait()

    def stop(self) -> None:
        with self._lock:
            executor, self._executor, self.is_ready, self.character_count = self._executor, None, False, 0
        if executor is not None:
            executor.shutdown(kill_workers=True)

    def _report_failure(self, error: BaseException) -> None:
        if not self._has_failed:
            logger.warning("Parsing continues in one process, because a worker process failed: %s", error)
        self._has_failed = True

    def _supervise(self, executor: loky.ProcessPoolExecutor) -> None:
        """Wait for the first worker, and stop all of them after `IDLE_TIMEOUT_SECONDS` without a batch."""
        try:
            warm_up = executor.submit(_warm_up_worker)
            _stop_pools_at_exit()  # Hooks run in reverse order, and the first `submit` registers loky's.
            warm_up.result()
            with self._lock:
                self.is_ready, self._last_use_time = self._executor is executor, time.monotonic()
        except Exception as error:
            if self._executor is executor:
                self._report_failure(error)
        self._startup_finished.set()
        while self._executor is executor:
            if self._has_failed or time.monotonic() - self._last_use_time > IDLE_TIMEOUT_SECONDS:
                self.stop()
            time.sleep(1)

    def _submit(self, batch: Batch) -> Future | None:
        with self._lock:
            if self.is_ready and self._executor is not None:
                self._last_use_time = time.monotonic()
                try:
                    return self._executor.submit(_parse_in_worker, batch)
                except BrokenExecutor as error:
                    self._report_failure(error)
        return None

    def _get_result(self, batch: Batch, future: Future | None) -> ParsedBatch:
        if future is not None:
            try:
                return future.result()
            except BrokenExecutor as error:  # For example, the system killed a worker to free memory.
                self._report_failure(error)
            except ShutdownExecutorError:
                pass
        if self._executor is None:
            return self.parser(batch)
        # OpenMP threads spin while they wait for each other, which is very slow on cores that workers also use.
        with threadpool_limits(1, user_api="openmp"):
            return self.parser(batch)

    def map(self, batches: Iterable[Batch]) -> Iterator[ParsedBatch]:
        """Yield each batch's result in order, with a bounded number of batches in progress."""
        pending: deque[tuple[Batch, Future | None]] = deque()
        max_pending = PENDING_BATCHES_PER_WORKER * self.worker_count
        for batch in batches:
            pending.append((batch, self._submit(batch)))
            while pending and (len(pending) > max_pending or pending[0][1] is None):
                yield self._get_result(*pending.popleft())
        while pending:
            yield self._get_result(*pending.popleft())


def get_pool(parser: BatchParser, worker_count: int) -> WorkerPool:
    """Return the pool that all processors with these parsers share. It has no processes until it is started."""
    return _pools.setdefault((parser, worker_count), WorkerPool(parser, worker_count))


def stop_pools() -> None:
    if not is_forked():
        for pool in list(_pools.values()):
            pool.stop()


def _stop_pools_at_exit() -> None:
    # `atexit` is too late: by then loky's hook has waited for every worker that is still starting.
    threading._register_atexit(stop_pools)  # type: ignore[attr-defined]
