"""Find the n-grams and sentences of a stream of documents that weigh most for each label, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..batching.ngrams import count_ngrams, hash_ngrams
from ..batching.segments import Indices
from ..data.errors import DataError
from ..explain.evidence import compute_strengths
from ..explain.inspection import InfluentialNgram, InfluentialSentence, Inspection
from ..explain.sentences import SentenceTable, compute_margins
from ..nn.devices import copy_indices_to_device
from ..nn.ngram_head import NgramHead
from .explanation import build_explanations, get_active_ngram_head, get_ngram_tokens
from .streaming import EncodedDocument, stream_results

DEFAULT_TOP_COUNT = 10
CONTEXT_TOKENS = 4
"""The number of tokens that are stored on each side of an n-gram."""
NO_TOKEN = -1


class NgramStatistics:
    """For each feature of the head, the moments of its value over the documents, and one occurrence."""

    def __init__(self, head: NgramHead) -> None:
        self.head, self.document_count, feature_count = head, 0, len(head.buckets)
        self.sums, self.square_sums = np.zeros((2, feature_count))
        self.document_counts, self.votes = np.zeros((2, feature_count), dtype=np.int64)
        self.token_pairs = np.full((feature_count, 2), NO_TOKEN, dtype=np.int32)
        self.contexts = np.full((feature_count, 2 * CONTEXT_TOKENS + 2), NO_TOKEN, dtype=np.int32)

    def add_document(self, token_ids: Indices) -> None:
        ngrams = copy_indices_to_device(count_ngrams([token_ids]), self.head.weight.device)
        feature_index, values = self.head.compute_features(ngrams)
        is_known = (values > 0).cpu().numpy()
        features, known_values = feature_index.cpu().numpy()[is_known], values.float().cpu().numpy()[is_known]
        self.document_count += 1
        self.sums[features] += known_values
        self.square_sums[features] += np.square(known_values, dtype=np.float64)
        self.document_counts[features] += 1

        first_occurrences = np.unique(hash_ngrams(token_ids), return_index=True)[1][is_known]
        is_bigram, starts = np.divmod(first_occurrences, max(len(token_ids), 1))
        padded = np.pad(token_ids, (CONTEXT_TOKENS, CONTEXT_TOKENS + 1), constant_values=NO_TOKEN)
        pairs = np.stack([token_ids[starts], np.where(is_bigram, padded[starts + CONTEXT_TOKENS + 1], NO_TOKEN)], 1)
        # Several n-grams can share a hash bucket. A Boyer-Moore vote finds the one that most documents have.
        is_vacant = self.votes[features] == 0
        self.token_pairs[features[is_vacant]] = pairs[is_vacant]
        self.contexts[features[is_vacant]] = padded[starts[is_vacant, None] + np.arange(self.contexts.shape[1])]
        self.votes[features] += np.where((self.token_pairs[features] == pairs).all(1), 1, -1)

    def rank_ngrams(self, config: Any, tokenizer: Tokenizer, count: int) -> Iterator[list[InfluentialNgram]]:
        """Yield each label's top n-grams. One with the same value in every document is a bias, and ranks low."""

        def decode_tokens(token_ids: np.ndarray) -> str:
            return tokenizer.decode(token_ids[token_ids != NO_TOKEN].tolist(), skip_special_tokens=False).strip()

        features = np.flatnonzero(self.document_counts)
        sample_count = self.document_count + 1  # With an empty document, so that one document has a variance too.
        variances = self.square_sums[features] / sample_count - np.square(self.sums[features] / sample_count)
        weights = compute_margins(self.head.weight[features].float().cpu().numpy(), config.task)
        scores = weights * (config.ngram_weight * np.sqrt(variances)).astype(np.float32)[:, None]
        for label_scores, strengths in zip(scores.T, compute_strengths(scores, config.task).T, strict=True):
            top = np.argsort(-strengths, kind="stable")[: min(count, (strengths > 0).sum())]
            yield [
                InfluentialNgram(
                    text=decode_tokens(self.token_pairs[feature]),
                    score=score,
                    document_count=int(self.document_counts[feature]),
                    context=decode_tokens(self.contexts[feature]),
                )
                for feature, score in zip(features[top], label_scores[top].tolist(), strict=True)
            ]


class TopSentences:
    """For each label, the `count` distinct sentences with the largest margins so far."""

    def __init__(self, label_count: int, count: int) -> None:
        self.count, self.thresholds = count, np.zeros(label_count)
        self.entries: list[dict[str, tuple[float, dict[str, Any], dict[str, Any]]]] = [{} for _ in range(label_count)]

    def add_document(self, table: SentenceTable) -> dict[str, Any]:
        """Return the fields that this document's entries share. The caller adds its `id`, which a batch lacks."""
        document_fields: dict[str, Any] = {}
        strengths = compute_strengths(table.margins, table.problem_type)
        for label_id in np.flatnonzero(strengths.max(0) > self.thresholds):
            entries = self.entries[label_id]
            for index in np.argsort(-strengths[:, label_id], kind="stable"):
                if (strength := float(strengths[index, label_id])) <= self.thresholds[label_id]:
                    break
                text = table.text[slice(*table.spans[index])]
                if (key := " ".join(text.split())) not in entries or strength > entries[key][0]:
                    fields = {"text": text, "score": float(table.margins[index, label_id]), "span": table.spans[index]}
                    entries[key] = strength, fields, document_fields
                if len(entries) > self.count:
                    del entries[min(entries.items(), key=lambda item: item[1][0])[0]]
                if len(entries) == self.count:
                    self.thresholds[label_id] = min(entry[0] for entry in entries.values())
        return document_fields

    def rank_sentences(self) -> Iterator[list[InfluentialSentence]]:
        for entries in self.entries:
            ranking = sorted(entries.values(), key=lambda entry: -entry[0])
            yield [InfluentialSentence(**fields, **document_fields) for _, fields, document_fields in ranking]


def inspect_model(
    model: Any,
    processor: Any,
    documents: Iterable[tuple[Any, Any]],
    *,
    top_count: int = DEFAULT_TOP_COUNT,
    bf16: bool | None = None,
) -> Inspection:
    """List the `top_count` n-grams and sentences of `documents` that weigh most for each label.

    Args:
        documents: `(id, text)` pairs, which are read once. They need no labels, and blank ones are left out.
        bf16: Whether to autocast to bfloat16. `None` means on a GPU that supports it.
    """
    if top_count < 1:
        raise ValueError(f"top_count={top_count} must be at least 1.")
    config, head = model.config, get_active_ngram_head(model)
    statistics, top_sentences = head and NgramStatistics(head), TopSentences(config.num_labels, top_count)

    def add_batch(output: Any, batch: Sequence[EncodedDocument]) -> Iterator[dict[str, Any]]:
        for document, explanation in zip(batch, build_explanations(model, processor, output, batch), strict=True):
            if statistics:
                statistics.add_document(get_ngram_tokens(document))
            yield top_sentences.add_document(explanation.table)

    document_count = 0
    for result in stream_results(model, processor, documents, bf16=bf16, summarize_batch=add_batch):
        if result.error is None:
            result.summary["id"] = result.id
            document_count += 1
    if not document_count:
        raise DataError("There is no document with any text to inspect. Pass at least one.")

    names, ngrams = config.label_names, None
    if statistics:
        ngrams = dict(
            zip(names, statistics.rank_ngrams(config, processor.get_plain_tokenizer(), top_count), strict=True)
        )
    return Inspection(document_count, ngrams, dict(zip(names, top_sentences.rank_sentences(), strict=True)))
