"""Predictions as rows of plain data."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from ..explain import Explanation
from ..problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from .decisions import compute_confidences, logits_to_predictions, logits_to_scores
from .explanation import build_explanations
from .streaming import BatchSummarizer, DocumentResult, EncodedDocument, stream_results

QUOTATION_FIELDS = ("label", "score", "text", "phrase", "start", "end")


def _collect_quotations(explanation: Explanation, count: int) -> list[dict[str, Any]]:
    """Return up to `count` quotations, taking the strongest remaining one of each predicted label in turn."""
    rounds = zip_longest(*map(explanation.iterate_quotations, explanation.labels[:count]))
    rows = [
        (label, margin, sentence.text, phrases[0].text if phrases else None, *sentence.span)
        for label, margin, sentence, phrases in islice(filter(None, chain.from_iterable(rounds)), count)
    ]
    return [dict(zip(QUOTATION_FIELDS, row, strict=True)) for row in rows]


class PredictionBuilder:
    """Defines the fields of a prediction. A new field goes in both `build` and `build_template`."""

    def __init__(self, config: Any, top_k: int | None = None, evidence: int | None = None) -> None:
        if evidence is not None and evidence < 1:
            raise ValueError(f"evidence={evidence} must be at least 1.")
        if top_k is not None and top_k < 1:
            raise ValueError(f"top_k={top_k} must be at least 1.")
        if top_k is not None and config.task == REGRESSION:
            raise ValueError(f"top_k={top_k} ranks labels, but this is a regression model. Remove --top-k.")
        self.problem_type, self.label_names, self.top_k = config.task, config.label_names, top_k
        self.thresholds, self.quotation_count = config.label_thresholds, evidence

    def create_summarizer(self, model: Any, processor: Any) -> BatchSummarizer | None:
        """Return the `summarize_batch` for `stream_results` that `build` needs, if it needs one."""
        if (count := self.quotation_count) is None:
            return None

        def summarize_batch(output: Any, documents: Sequence[EncodedDocument]) -> list[Any]:
            return [
                _collect_quotations(each, count) for each in build_explanations(model, processor, output, documents)
            ]

        return summarize_batch

    def build_row(self, result: DocumentResult) -> dict[str, Any]:
        if result.logits is None:
            return {"id": result.id, "error": str(result.error)}
        return {"id": result.id, **self._build_score_fields(result.logits), **self._build_evidence(result.summary)}

    def build_template(self) -> dict[str, Any]:
        """Return a prediction that has every field, from which a table takes its columns."""
        evidence = self._build_evidence([dict.fromkeys(QUOTATION_FIELDS)] * (self.quotation_count or 0))
        return {"id": None, **self._build_score_fields(np.zeros(len(self.label_names))), **evidence, "error": None}

    def _build_evidence(self, quotations: list[dict[str, Any]]) -> dict[str, Any]:
        return {"evidence": quotations} if self.quotation_count else {}

    def _build_score_fields(self, logits: np.ndarray) -> dict[str, Any]:
        names = self.label_names
        score_rows = logits_to_scores(logits[None], self.problem_type)
        predictions = logits_to_predictions(logits[None], self.problem_type, self.thresholds)
        scores = score_rows[0].tolist()
        fields: dict[str, Any]
        if self.problem_type == SINGLE_LABEL:
            fields = {"label": names[predictions[0]], "score": scores[predictions[0]]}
        elif self.problem_type == MULTI_LABEL:
            fields = {
                "labels": [names[index] for index in np.flatnonzero(predictions[0])],
                "scores": dict(zip(names, scores, strict=True)),
                "confidence": compute_confidences(score_rows, predictions, self.problem_type).item(),
            }
        else:
            fields = {"score": scores[0]} if len(names) == 1 else {"scores": dict(zip(names, scores, strict=True))}
        if self.top_k:
            ranking = np.argsort(-logits, kind="stable")[: self.top_k]
            fields["top"] = [{"label": names[index], "score": scores[index]} for index in ranking]
        return fields


def predict(
    model: Any,
    processor: Any,
    documents: Iterable[tuple[Any, Any]],
    *,
    top_k: int | None = None,
    evidence: int | None = None,
    on_error: str = "stop",
    bf16: bool | None = None,
    timeout: float | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield a prediction for each `(id, text)`, in order.

    A prediction has `id` and: `label` and `score`; or `labels`, `scores` and `confidence` (multi-label); or `score`
    (regression); or `error`, for a blank text or a recorded error.

    Args:
        top_k: Add `top`, the `top_k` most probable labels with their scores.
        evidence: Add `evidence`, up to this many quotations for the predicted labels, with `QUOTATION_FIELDS`.
        on_error: For a document that cannot be classified, `"stop"` raises and `"record"` yields its `error`.
        bf16: Whether to autocast to bfloat16. `None` means on a GPU that supports it.
        timeout: For a live source, the seconds to wait for more documents before classifying those that have
            arrived. `documents` is then iterated in a background thread.
    """
    builder = PredictionBuilder(model.config, top_k, evidence)
    summarize_batch = builder.create_summarizer(model, processor)
    results = stream_results(
        model, processor, documents, on_error=on_error, bf16=bf16, timeout=timeout, summarize_batch=summarize_batch
    )
    return map(builder.build_row, results)
