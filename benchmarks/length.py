"""One document of a million tokens, from raw text: time and peak memory.

python benchmarks/length.py TEXTS.jsonl
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from measurement import (
    build_document,
    get_peak_gb,
    measure_median_seconds,
    print_row,
    read_texts,
    run_in_subprocess,
    save_rows,
)
from models import build_system
from transformers import pipeline

from graphtree_hf import explain

WORD_COUNTS = (82_000, 820_000)
"""About 100,000 and 1,000,000 tokens of court rulings."""


def measure_lengths(path: Path) -> list[dict[str, Any]]:
    model, processor = build_system("Graph-Tree, budget", path)
    classify, texts = pipeline("text-classification", model.eval(), tokenizer=processor, device="cpu"), read_texts(path)
    classify("The parsers load with the first text.")
    documents, rows = [build_document(texts, word_count) for word_count in WORD_COUNTS], []
    for name, function in {"pipeline": classify, "explain": partial(explain, model, processor)}.items():
        for text in documents:
            seconds, peak_gb = measure_median_seconds(partial(function, text), 1), get_peak_gb()
            token_count = len(processor(text)["ngram_ids"])
            rows.append(print_row(interface=name, tokens=token_count, seconds=seconds, peak_gb=peak_gb))
    return rows


if __name__ == "__main__":
    save_rows("length", run_in_subprocess(measure_lengths, Path(sys.argv[1])))
