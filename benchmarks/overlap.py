"""Time parsing, the model, and `training.predict`, which overlaps the two.

python benchmarks/overlap.py CHECKPOINT TEXTS.jsonl

The model gets one thread, which leaves a core idle as a GPU does. Parsing gets a process for each core.
"""

import os
import sys
from itertools import islice
from pathlib import Path

import torch
from measurement import measure_median_seconds, print_row, read_texts, save_rows
from transformers import AutoModelForSequenceClassification, AutoProcessor

from graphtree_hf import training

DOCUMENT_COUNT = 240
TOKEN_BUDGET = 256
BATCH_SIZE = 16


def main() -> None:
    checkpoint, texts = sys.argv[1], list(islice(read_texts(Path(sys.argv[2])), DOCUMENT_COUNT))
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint)
    processor = AutoProcessor.from_pretrained(checkpoint, token_budget=TOKEN_BUDGET)
    processor.worker_count = os.cpu_count()
    processor.parsers.start_workers(worker_count=processor.worker_count)
    torch.set_num_threads(1)
    columns = processor(texts)
    batches = [
        processor.pad({name: rows[start : start + BATCH_SIZE] for name, rows in columns.items()}, return_tensors="pt")
        for start in range(0, len(texts), BATCH_SIZE)
    ]
    steps = {
        "processor": lambda: processor(texts),
        "model alone": torch.inference_mode()(lambda: [model(**batch) for batch in batches]),
        "training.predict": lambda: list(training.predict(model, processor, enumerate(texts))),
    }
    save_rows(
        "overlap", [print_row(step=name, seconds=measure_median_seconds(step, 1)) for name, step in steps.items()]
    )


if __name__ == "__main__":
    main()
