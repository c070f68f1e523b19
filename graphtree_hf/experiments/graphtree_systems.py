"""Train and measure a Graph-Tree system."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import TrainerCallback

from ..data.corpus import Corpus
from ..inference.metrics import MAIN_METRIC
from ..nn.ngram_head import NgramHead
from ..token_budget import pack_passage_scorer
from ..training import GraphTreeTrainer
from ..training.calibration import compute_selection_metrics, fit_calibration
from ..training.run import convert_split

THRESHOLD_PERCENTAGES = range(0, 101, 5)
PAPER_THRESHOLD_PERCENTAGES = range(5, 51, 5)
TIMING_BATCH_SIZE = 8


class FirstTokensTrainer(GraphTreeTrainer):
    """Spend the token budget on the opening passages. All passages score 0, and ties keep document order."""

    def encode_dataset(
        self, dataset: Any, directory: Path | None = None, add_vectors: bool = False, ngram_fit: Any = None
    ) -> Any:
        self.processing_class.passage_scorer = pack_passage_scorer(NgramHead(1, self.classifier_model.num_labels))
        return super().encode_dataset(dataset, directory, add_vectors)


class PreviousScoreCallback(TrainerCallback):
    """Make `ReduceLROnPlateau` compare each score with the previous one, as the paper does, instead of the best."""

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        name = f"eval_{args.metric_for_best_model.removeprefix('eval_')}"
        if scores := [entry[name] for entry in state.log_history if name in entry]:
            kwargs["lr_scheduler"].best = scores[-1]


def build_datasets(corpus: Corpus, trainer: GraphTreeTrainer) -> dict[str, Dataset]:
    """Return each split as a data set. Folds share encoded rows unless a budget makes those depend on the fold."""
    if corpus.pool is None or trainer.processing_class.token_budget:
        return {name: convert_split(split) for name, split in corpus.splits.items()}
    pool = trainer.encode_dataset(convert_split(corpus.pool))
    rows = {key: row for row, key in enumerate(corpus.pool.get_example_keys())}
    return {
        name: pool.select([rows[key] for key in split.get_example_keys()], keep_in_memory=True)
        for name, split in corpus.splits.items()
    }


def search_threshold(
    compute_score: Callable[[float], float], percentages: range = THRESHOLD_PERCENTAGES
) -> tuple[float, dict[float, float]]:
    """Search for τ as the paper does: in steps of 0.05, then of 0.01 around the best. A tie goes to the larger τ."""
    scores = {percentage: compute_score(percentage / 100) for percentage in percentages}

    def find_best() -> int:
        return max(scores, key=lambda percentage: (scores[percentage], percentage))

    neighbours = range(max(find_best() - 4, percentages[0]), min(find_best() + 5, percentages[-1]))
    scores |= {percentage: compute_score(percentage / 100) for percentage in neighbours if percentage not in scores}
    return find_best() / 100, {percentage / 100: score for percentage, score in sorted(scores.items())}


def fit_selection_threshold(trainer: GraphTreeTrainer, validation: Dataset, percentages: range) -> dict[float, float]:
    """Set τ to the network's best on `validation`, calibrate again, and return the score of each τ."""
    model, parts = trainer.classifier_model, {}
    validation, task = trainer.encode_dataset(validation), model.config.task

    def compute_score(threshold: float) -> float:
        model.config.selection_threshold = threshold
        parts[threshold] = trainer.predict_parts(validation)
        return compute_selection_metrics(parts[threshold].network, parts[threshold].targets, task)[MAIN_METRIC[task]]

    best, scores = search_threshold(compute_score, percentages)
    trainer.validation_logits = parts[best]
    model.config.update({"selection_threshold": best, "None": asdict(fit_calibration(parts[best], model.config))})
    return scores


@torch.inference_mode()
def measure_prediction(trainer: GraphTreeTrainer, texts: list[str]) -> dict[str, Any]:
    """Time prediction from raw `texts`, and count the selected sentences by third of a document (Figure 3)."""
    model, processor = trainer.classifier_model.eval(), copy(trainer.processing_class)
    processor.worker_count = 1  # Starting workers would take longer than the sample.

    def predict_sentences(batch: list[str]) -> tuple[np.ndarray, np.ndarray]:
        inputs = processor(batch, padding=True, return_tensors="pt").to(model.device)
        with trainer.accelerator.autocast():
            sentences = model(**inputs, output_sentences=True).sentences
        return sentences.mask.cpu().numpy(), sentences.kept.cpu().numpy()

    predict_sentences(texts[:1])  # Loads the parsers.
    start_time = time.perf_counter()
    batches = [texts[start : start + TIMING_BATCH_SIZE] for start in range(0, len(texts), TIMING_BATCH_SIZE)]
    outputs = list(map(predict_sentences, batches))
    seconds = time.perf_counter() - start_time
    selected_counts, sentence_counts = np.zeros(3), np.zeros(3)
    for mask, is_selected in outputs:
        third = (3 * (mask.cumsum(1) - 0.5) // mask.sum(1, keepdims=True)).astype(int)[mask]
        selected_counts += np.bincount(third, is_selected[mask], 3)
        sentence_counts += np.bincount(third, minlength=3)
    return {
        "prediction_seconds": round(seconds, 3),
        "prediction_document_count": len(texts),
        "kept": round(selected_counts.sum() / sentence_counts.sum(), 4),
        "kept_by_third": (selected_counts / sentence_counts.clip(min=1)).round(4).tolist(),
    }
