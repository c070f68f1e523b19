"""Shared by the benchmarks: real text, timing, peak memory and result files."""

import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from joblib.externals import loky

RESULTS_DIRECTORY = Path(__file__).parent / "results"
MAX_REPEAT_SECONDS = 10


def read_texts(path: Path) -> Iterator[str]:
    """Yield the `text` of each row of a data file, repeating the file without end."""
    from graphtree_hf.data.documents import read_documents

    return cycle(text for _, text in read_documents([path]))


def build_document(texts: Iterator[str], word_count: int) -> str:
    """Join the next `word_count` whitespace-separated words of `texts` into one text."""
    parts, remaining = [], word_count
    while remaining:
        text = next(texts)
        ends = [word.end() for word in islice(re.finditer(r"\S+", text), remaining)]
        parts.append(text[: max(ends, default=0)])
        remaining -= len(ends)
    return "\n\n".join(parts)


def build_document_of_tokens(texts: Iterator[str], tokenizer: Any, token_count: int) -> str:
    """Return a text that has `token_count` tokens, its two special tokens included."""
    text = " ".join(build_document(texts, token_count).split())
    return text[: tokenizer.backend_tokenizer.encode(text).offsets[token_count - 2][1]]


def attach_random_ngram_head(model: Any, processor: Any, path: Path) -> None:
    """Give both an n-gram head with the features of real text and random weights, which take the same time."""
    from graphtree_hf.token_budget import pack_passage_scorer
    from graphtree_hf.training.ngram_fitting import build_feature_matrix

    encodings = processor.backend_tokenizer.encode_batch_fast(list(islice(read_texts(path), 200)))
    head, _ = build_feature_matrix((encoding.ids for encoding in encodings), model.num_labels)
    head.weight.normal_(generator=torch.Generator().manual_seed(0))
    if processor.token_budget:
        processor.passage_scorer = pack_passage_scorer(head)
    model.set_ngram_head(head)
    model.config.ngram_weight = 1.0


def measure_median_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the median time of up to `repeat_count` calls. No call starts after `MAX_REPEAT_SECONDS`."""
    times: list[float] = []
    while len(times) < repeat_count and sum(times) < MAX_REPEAT_SECONDS:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def get_peak_gb() -> float:
    """Return this process's peak memory: on the GPU if it uses one, and otherwise resident. Linux only."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def run_in_subprocess(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in a new process, so that the peak memory is its own."""
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(_call_as_main_process, function, *args).result()


def _call_as_main_process(function: Callable[..., Any], *args: Any) -> Any:
    import multiprocessing.process

    multiprocessing.process._parent_process = None  # The processor starts no workers in another pool's worker.
    return function(*args)


def print_row(**row: Any) -> dict[str, Any]:
    row = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in row.items()}
    print(json.dumps(row), flush=True)
    return row


def save_rows(name: str, rows: list[dict[str, Any]]) -> None:
    (RESULTS_DIRECTORY / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
