"""The cost of the n-gram head: its share of inference time, and fitting it to a large synthetic training set.

python benchmarks/ngram_head.py CHECKPOINT TEXTS.jsonl [DOCUMENT_COUNT LABEL_COUNT]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch
from datasets import Dataset
from measurement import (
    build_document,
    get_peak_gb,
    measure_median_seconds,
    print_row,
    read_texts,
    run_in_subprocess,
    save_rows,
)

from graphtree_hf import GraphTreeConfig, GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.training.ngram_fitting import fit_ngram_weights

DOCUMENT_TOKENS, WRITE_BATCH_SIZE = 100, 10_000


@torch.no_grad()
def measure_inference(checkpoint: str, path: Path) -> Iterator[dict[str, Any]]:
    model = GraphTreeForSequenceClassification.from_pretrained(checkpoint)
    processor = GraphTreeProcessor.from_pretrained(checkpoint)
    for word_count in (100, 800, 5000, 50_000):
        batch = processor(build_document(read_texts(path), word_count), return_tensors="pt")
        fields = batch["input_ids"], batch["word_index"], batch.get("ngram_ids")
        total = measure_median_seconds(partial(model, **batch), 5)
        head = measure_median_seconds(partial(model._compute_ngram_logits, model.ngram_head, *fields), 5)
        yield print_row(mode="inference", words=word_count, seconds=total, head_seconds=head)


def write_documents(path: Path, labels: np.ndarray) -> None:
    """Write documents of Zipf-distributed tokens, of which the first few depend on the label."""
    rng, column_type = np.random.default_rng(0), pyarrow.list_(pyarrow.int32())
    schema = pyarrow.schema({"input_ids": column_type, "word_index": column_type})
    with pyarrow.ipc.new_stream(path, schema) as writer:
        for start in range(0, len(labels), WRITE_BATCH_SIZE):
            batch_labels = labels[start : start + WRITE_BATCH_SIZE, None]
            ids = rng.zipf(1.2, (len(batch_labels), DOCUMENT_TOKENS)) % 30_000
            ids[:, :4] = 5000 + 10 * batch_labels + rng.integers(20, size=(len(ids), 4))
            writer.write(pyarrow.table([list(ids), list(np.ones_like(ids))], schema=schema))


def measure_fitting(document_count: int, label_count: int) -> dict[str, Any]:
    labels = np.random.default_rng(0).integers(label_count, size=document_count)
    with tempfile.TemporaryDirectory() as directory:
        write_documents(path := Path(directory, "documents.arrow"), labels)
        dataset, config = Dataset.from_file(str(path)), GraphTreeConfig(num_labels=label_count)
        start = time.process_time()
        fit_ngram_weights(dataset, labels, config, None)
    sizes = {"documents": document_count, "labels": label_count}
    return print_row(mode="fitting", **sizes, cpu_seconds=time.process_time() - start, peak_gb=get_peak_gb())


if __name__ == "__main__":
    sizes = map(int, sys.argv[3:] or (1_000_000, 1000))
    rows = [*measure_inference(sys.argv[1], Path(sys.argv[2])), run_in_subprocess(measure_fitting, *sizes)]
    save_rows("ngram-head", rows)
