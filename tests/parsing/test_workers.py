import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import multiprocess
import psutil
import pytest
import torch

from graphtree_hf.parsing import parsers as parsers_module
from graphtree_hf.parsing import workers
from graphtree_hf.parsing.batch_parser import BatchParser
from graphtree_hf.parsing.segmentation import Block, split_into_blocks
from tests.builders import TEXTS
from tests.parsing.checks import AWKWARD
from tests.processes import ROOT

# A script with no `__main__` guard. It skips the package's __init__, which only costs time here.
START_WORKERS = """
import importlib.util, sys
sys.modules["graphtree_hf"] = importlib.util.module_from_spec(importlib.util.find_spec("graphtree_hf"))
from graphtree_hf.parsing import batch_parser, workers
pool = workers.get_pool(batch_parser.BatchParser(None, None), 2)
pool.start()
while len(pool._executor._processes) < 2:
    workers.time.sleep(0.01)
print("started", flush=True)
sys.stdin.read()
"""


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def pool(processor, monkeypatch):
    monkeypatch.setattr(workers, "_pools", {})
    monkeypatch.setattr(parsers_module, "MIN_BATCH_CHARACTERS", 200)
    yield workers.get_pool(BatchParser(processor.parsers.dependency, processor.parsers.constituency), 2)
    workers.stop_pools()


def test_pool_life_cycle(processor, pool, monkeypatch, caplog):
    """One test, because starting workers takes seconds."""
    documents = ["", *TEXTS, "\n\n".join(TEXTS * 6), *AWKWARD[:8], processor.parse(TEXTS[0]), ""]

    def parse_documents(worker_count=None):
        return list(processor.parsers.parse(documents, 10**6, worker_count=worker_count))

    expected = parse_documents(worker_count=1)
    monkeypatch.setattr(workers, "_count_available_workers", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    character_count = sum(len(document.text) for document in expected)
    monkeypatch.setattr(workers, "MIN_CHARACTERS_FOR_WORKERS", character_count + 1)
    assert parse_documents() == expected and pool._executor is None
    assert parse_documents() == expected and pool._executor is not None

    processor.parsers.start_workers()
    with monkeypatch.context() as patch:
        patch.setattr(BatchParser, "__call__", lambda *_: pytest.fail("A batch was parsed in the parent process."))
        assert parse_documents() == expected
        with pytest.raises(TypeError, match="not subscriptable"):
            list(pool.map([[(0, Block("No positions.", None))]]))
        with pytest.raises(ValueError, match="0 roots"):
            sentence = replace(expected[3].sentences[0], heads=[1, 0, 0, 0, 0, 0])
            list(processor.parsers.parse([*TEXTS, replace(expected[3], sentences=[sentence])], 10**6))

        batches = iter([[(0, block)] for block in split_into_blocks("\n\n".join(TEXTS * 5))])
        next(pool.map(batches))
        assert len(list(batches)) == 25 - (2 * workers.PENDING_BATCHES_PER_WORKER + 1)

        processes = [psutil.Process(pid) for pid in pool._executor._processes]
        for process in processes:
            process.send_signal(signal.SIGINT)
        assert parse_documents() == expected

    processes[0].kill()
    wait_until(lambda: not any(map(is_running, processes)))
    assert parse_documents() == expected
    assert caplog.text.count("a worker process failed") == 1


def test_benepar_stays_in_this_process_on_a_named_device(processor, pool):
    actual = list(processor.parsers.parse(TEXTS, 1000, device="cpu:0", worker_count=2))
    assert actual == [processor.parse(text) for text in TEXTS]
    assert [each.parser.constituency for each in workers._pools.values() if each._executor] == [None]


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_workers_exit_with_their_parent(stop_signal, tmp_path):
    (tmp_path / "script.py").write_text(START_WORKERS)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.readline() == b"started\n"
        children = psutil.Process(parent.pid).children()
        parent.send_signal(stop_signal)
        assert parent.wait(120) == -stop_signal
    assert len(children) >= 2
    wait_until(lambda: not any(map(is_running, children)))


@pytest.mark.parametrize("library", [multiprocessing, multiprocess])
def test_pools_are_not_nested(library):
    with library.get_context("fork").Pool(1) as outer_pool:
        assert outer_pool.apply(workers.resolve_worker_count, (4,)) == 1


@pytest.mark.parametrize(("thread_count", "process_count", "expected"), [(8, 1, 6), (2, 1, 2), (8, 2, 3), (8, 8, 1)])
def test_default_worker_count(thread_count, process_count, expected, monkeypatch):
    monkeypatch.setattr(workers, "_count_available_workers", workers._count_available_workers.__wrapped__)
    monkeypatch.setattr(workers, "WORKER_MEMORY_BYTES", 1)
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 6)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(process_count))
    assert workers.resolve_worker_count(None) == expected


def test_invalid_worker_count(processor):
    with pytest.raises(ValueError, match="worker_count=0 must be"):
        list(processor.parsers.parse(TEXTS, 1000, worker_count=0))
