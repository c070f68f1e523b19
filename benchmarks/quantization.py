"""Compare dynamic int8 with float32 on a CPU: time, accuracy, and how often the two agree. Prints a Markdown table.

python benchmarks/quantization.py CHECKPOINT DATA [--split NAME] [--documents N]

Documents are parsed once, so the time is the model's alone.
"""

import argparse
import time
from typing import Any

import numpy as np
import torch
from torch.ao.quantization import default_dynamic_qconfig, per_channel_dynamic_qconfig, quantize_dynamic

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.inference.evaluation import Evaluation, get_task
from graphtree_hf.inference.streaming import CPU_BATCH_TOKENS
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION
from graphtree_hf.size_batches import batch_by_length
from graphtree_hf.training import load_split

QCONFIGS = {"float32": None, "int8": default_dynamic_qconfig, "int8, per channel": per_channel_dynamic_qconfig}


@torch.inference_mode()
def measure_logits(model: Any, batches: list[Any]) -> tuple[np.ndarray, float]:
    """Return the logits of all `batches`, and the seconds that they took after a warm-up batch."""
    model(**batches[-1])
    start = time.perf_counter()
    logits = torch.cat([model(**batch).logits for batch in batches])
    return logits.numpy(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    parser.add_argument("--split", help="by default test, or else validation")
    parser.add_argument("--documents", type=int, help="the size of a seeded sample; by default all")
    args = parser.parse_args()

    model = GraphTreeForSequenceClassification.from_pretrained(args.checkpoint, dtype=torch.float32)
    processor, task = GraphTreeProcessor.from_pretrained(args.checkpoint), get_task(model.config)
    if task.problem_type == REGRESSION:
        parser.error(f"{args.checkpoint} is a regression model, which has no accuracy. Pass a classifier.")
    split = load_split(args.data, task, split=args.split)
    split = split.select(np.random.default_rng(0).permutation(len(split))[: args.documents])
    columns = processor(split.texts)
    batch_indices = list(batch_by_length([len(ids) for ids in columns["input_ids"]], CPU_BATCH_TOKENS))
    batches = [
        processor.pad({name: [rows[i] for i in indices] for name, rows in columns.items()}, return_tensors="pt")
        for indices in batch_indices
    ]
    targets = split.targets[np.concatenate(batch_indices)]

    metric, title = ("micro_f1", "Micro-F1") if task.problem_type == MULTI_LABEL else ("accuracy", "Accuracy")
    print(f"{len(split):,} documents, {torch.get_num_threads()} threads, {torch.backends.quantized.engine} kernels\n")
    print(f"| Weights | Seconds | Speed-up | {title} | Same prediction | Largest change in a probability |")
    print("|---|---|---|---|---|---|")
    results = []
    for name, qconfig in QCONFIGS.items():
        variant = model if qconfig is None else quantize_dynamic(model, {torch.nn.Linear: qconfig})
        logits, seconds = measure_logits(variant, batches)
        evaluation = Evaluation(task, logits, targets, model.config.label_thresholds)
        results.append((evaluation, seconds))
        reference, reference_seconds = results[0]
        agreement = (evaluation.predicted == reference.predicted).reshape(len(split), -1).all(1).mean()
        max_change = np.abs(evaluation.probabilities - reference.probabilities).max()
        print(
            f"| {name} | {seconds:.1f} | {reference_seconds / seconds:.2f} | {100 * evaluation.scores[metric]:.1f} "
            f"| {agreement:.1%} | {max_change:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
