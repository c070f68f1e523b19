"""Measure sentence rankings against human marks, and by the effect of deleting or keeping their top fifth.

python benchmarks/evidence.py CHECKPOINT DATA.jsonl[.gz] [--documents N] [--leave-one-out-documents N] [--output]

A row of DATA has "text", "label" or "labels", and optionally "evidence": the [start, end] spans that people marked.
Documents of fewer than five sentences are left out. Each predicted label of a document is one case for deletion.
"""

import gzip
import json
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from graphtree_hf import Document, Explanation, GraphTreeForSequenceClassification, GraphTreeProcessor, Sentence
from graphtree_hf.cli.loading import select_device
from graphtree_hf.explain.sentences import compute_margins
from graphtree_hf.inference.decisions import logits_to_predictions, logits_to_scores
from graphtree_hf.inference.explanation import build_explanations
from graphtree_hf.inference.streaming import stream_results
from graphtree_hf.problem_types import REGRESSION, SINGLE_LABEL
from graphtree_hf.token_budget import blank_spans

RESULTS_PATH = Path(__file__).parent / "results" / "evidence.jsonl"
METHODS = ("explain", "network", "ngram_head", "leave_one_out", "random")
MIN_SENTENCE_COUNT = 5
RANDOM_DRAW_COUNT = 3


@dataclass
class Example:
    row: dict[str, Any]
    explanation: Explanation
    parses: list[Sentence]
    """Of the whole text: after a deletion, a token budget selects passages that it skipped before."""
    rankings: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """By method, one or more draws of `[sentence_count, label_count]` scores."""
    logits: np.ndarray | None = None
    """With no sentence deleted."""

    @property
    def sentence_count(self) -> int:
        return len(self.explanation.table.spans)

    def delete_sentences(self, indices: Iterable[int]) -> Document:
        """Return the document without these sentences, for the network and for the n-gram head."""
        spans = self.explanation.table.spans
        deleted = set(indices)
        owners = np.searchsorted([start for start, _ in spans], [sum(each.span) // 2 for each in self.parses], "right")
        text = blank_spans(self.explanation.text, [spans[index] for index in sorted(deleted)])
        return Document(
            text, [each for each, owner in zip(self.parses, owners - 1, strict=True) if owner not in deleted]
        )


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        yield from map(json.loads, file)


def load_examples(model: Any, processor: Any, rows: Iterator[dict[str, Any]], count: int | None) -> list[Example]:
    """Explain the first `count` rows that have enough sentences."""
    examples: list[Example] = []

    def summarize_batch(output: Any, documents: Any) -> Iterator[Explanation]:
        for explanation in build_explanations(model, processor, output, documents):
            # Phrases are not measured, and the word states behind them would dominate the memory.
            yield replace(explanation, table=replace(explanation.table, compute_word_scores=None))

    while batch := [(row, row["text"]) for row in islice(rows, count and count - len(examples))]:
        # The stream parses in a background thread, so it is exhausted before this thread parses.
        for result in list(stream_results(model, processor, batch, bf16=False, summarize_batch=summarize_batch)):
            if result.summary and len(parses := result.summary.table.parses) >= MIN_SENTENCE_COUNT:
                parses = processor.parse(result.document).sentences if None in parses else parses
                examples.append(Example(result.id, result.summary, parses))
    return examples


def compute_logits(model: Any, processor: Any, deletions: Iterable[tuple[Example, Iterable[int]]]) -> np.ndarray:
    """Classify each example without the given sentences. In float32: one sentence's effect is below bf16's error."""
    documents = ((None, example.delete_sentences(indices)) for example, indices in deletions)
    return np.array([result.logits for result in stream_results(model, processor, documents, bf16=False)])


def add_rankings(model: Any, processor: Any, examples: list[Example], args: Namespace) -> None:
    rng, task = np.random.default_rng(0), model.config.task
    for example in examples:
        table = example.explanation.table
        rankings = {"explain": [table.margins], "random": list(rng.random((RANDOM_DRAW_COUNT, *table.scores.shape)))}
        if table.ngram_scores is not None:
            rankings["ngram_head"] = [compute_margins(table.ngram_scores, task)]
            rankings["network"] = [compute_margins(table.scores - table.ngram_scores, task)]
        example.rankings = {method: draws for method, draws in rankings.items() if method in {*args.methods, "random"}}
        example.logits = np.array(list(example.explanation.logits.values()))

    # Parsing the whole text can move a sentence boundary, so a deletion is compared with the same parse.
    reparsed = [example for example in examples if None in example.explanation.table.parses]
    for example, logits in zip(reparsed, compute_logits(model, processor, ((e, []) for e in reparsed)), strict=True):
        example.logits = logits

    subset = examples[: args.leave_one_out_documents] if "leave_one_out" in args.methods else []
    deletions = ((example, [index]) for example in subset for index in range(example.sentence_count))
    remaining = compute_logits(model, processor, deletions)
    for example in subset:
        logits, remaining = np.split(remaining, [example.sentence_count])
        example.rankings["leave_one_out"] = [compute_margins(example.logits - logits, task)]


def measure_average_precision(example: Example) -> Iterator[tuple[str, str, float]]:
    """Yield `(method, metric, value)`. With several labels, a sentence ranks by its largest score among them."""
    table, row = example.explanation.table, example.row
    marks = row.get("evidence") or []
    is_marked = [any(first < end and start < last for first, last in marks) for start, end in table.spans]
    if not any(is_marked):
        return
    true_labels = row["labels"] if "labels" in row else [row["label"]]
    label_sets = {
        "average_precision": [table.get_label_id(str(label)) for label in true_labels],
        "average_precision_predicted": table.explained_label_ids,
    }
    for metric, label_ids in label_sets.items():
        for method, draws in example.rankings.items() if label_ids else ():
            for scores in draws:
                yield method, metric, average_precision_score(is_marked, scores[:, label_ids].max(1))


def measure_deletions(model: Any, processor: Any, examples: list[Example]) -> Iterator[tuple[int, str, str, float]]:
    """Yield `(example_index, method, metric, value)` for each predicted label."""
    config, cases, deletions = model.config, [], []
    for index, example in enumerate(examples):
        top_count = round(example.sentence_count / 5)
        for label_id in map(example.explanation.table.get_label_id, example.explanation.labels):
            for method, draws in example.rankings.items():
                for scores in draws:
                    order = np.argsort(-scores[:, label_id], kind="stable").tolist()
                    cases.append((index, method, label_id))
                    deletions += [(example, order[:top_count]), (example, order[top_count:])]
    pairs = compute_logits(model, processor, deletions).reshape(-1, 2, config.num_labels)
    for (index, method, label_id), (without_top, top_alone) in zip(cases, pairs, strict=True):
        before, after = logits_to_scores(np.stack([examples[index].logits, without_top]), config.task)[:, label_id]
        (prediction,) = logits_to_predictions(top_alone[None], config.task, config.label_thresholds)
        yield index, method, "probability_fall", before - after
        yield index, method, "absolute_probability_change", abs(before - after)
        yield (
            index,
            method,
            "label_kept",
            prediction == label_id if config.task == SINGLE_LABEL else prediction[label_id],
        )


def summarize_measurements(measurements: list[tuple[int, str, str, float]], count: int) -> Iterator[dict[str, Any]]:
    """Yield the means over the first `count` examples, for each method that was measured on all of them."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index, method, metric, value in measurements:
        if index < count:
            values[method][metric].append(value)
    # Random deletions raise the probability too, so their mean fall can be near 0. The second ratio is conservative.
    denominators = {
        "fall_over_random": np.mean(values["random"]["probability_fall"] or [0]),
        "fall_over_random_absolute": np.mean(values["random"]["absolute_probability_change"] or [0]),
    }
    for method in filter(values.__contains__, METHODS):
        means = {metric: np.mean(each) for metric, each in values[method].items() if each}
        means |= {name: means["probability_fall"] / value for name, value in denominators.items() if value > 0}
        yield {"method": method, "documents": count} | {metric: round(float(x), 4) for metric, x in means.items()}


def run_benchmark(model: Any, processor: Any, args: Namespace) -> list[dict[str, Any]]:
    if model.config.task == REGRESSION:
        raise ValueError(f"{args.checkpoint} is a regression model, and this benchmark measures labels.")
    examples = load_examples(model, processor, read_rows(args.data), args.documents)
    add_rankings(model, processor, examples, args)
    measurements = [(i, *each) for i, example in enumerate(examples) for each in measure_average_precision(example)]
    measurements += measure_deletions(model, processor, examples)
    subset_count = sum("leave_one_out" in example.rankings for example in examples)
    if subset_count in (0, len(examples)):
        return list(summarize_measurements(measurements, len(examples)))
    complete = [measurement for measurement in measurements if measurement[1] != "leave_one_out"]
    return [*summarize_measurements(complete, len(examples)), *summarize_measurements(measurements, subset_count)]


def parse_arguments(argv: list[str] | None = None) -> Namespace:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint")
    add("data", type=Path)
    add("--documents", type=int, metavar="N", help="use the first N documents (default: all)")
    add(
        "--leave-one-out-documents", type=int, metavar="N", help="run that method on N; all methods also report on them"
    )
    add("--methods", nargs="+", choices=METHODS, default=METHODS, help="default: all; random always runs")
    add("--token-budget", type=int, metavar="N", help="default: the checkpoint's")
    add("--device", help="default: a GPU if there is one")
    add("--name", help="of the model in the rows (default: the checkpoint's directory name)")
    add("--output", type=Path, nargs="?", const=RESULTS_PATH, help="append the rows (default: results/evidence.jsonl)")
    return parser.parse_args(argv)


def main() -> None:
    args = parse_arguments()
    model = GraphTreeForSequenceClassification.from_pretrained(args.checkpoint).to(select_device(args.device))
    processor = GraphTreeProcessor.from_pretrained(args.checkpoint)
    processor.token_budget = processor.token_budget if args.token_budget is None else args.token_budget
    identity = {"token_budget": processor.token_budget}
    identity |= {"model": args.name or Path(args.checkpoint).name, "data": "/".join(args.data.parts[-2:])}
    lines = "".join(json.dumps(identity | row) + "\n" for row in run_benchmark(model, processor, args))
    print(lines, end="")
    if args.output:
        with args.output.open("a", encoding="utf-8") as file:
            file.write(lines)


if __name__ == "__main__":
    main()
