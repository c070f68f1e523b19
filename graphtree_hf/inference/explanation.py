"""Split a prediction's logits over the sentences of its document, from one forward pass."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..batching.ngrams import extract_ngram_tokens
from ..batching.segments import Indices
from ..data.rows import is_blank
from ..explain import Explanation
from ..explain.sentences import SentenceTable
from ..nn.ngram_head import NgramHead
from ..parsing.document import Sentence, Span
from ..problem_types import MULTI_LABEL, SINGLE_LABEL
from ..processing_graphtree import EMPTY_SENTENCE
from .decisions import logits_to_predictions, logits_to_scores
from .streaming import NON_FINITE_MESSAGE, BlankDocumentError, EncodedDocument, use_eval_mode
from .token_ranges import PassageTokenRanges, WordTokenRanges, find_skipped_sentences
from .word_scores import NetworkTerms, NgramTerms, WordScorer


def get_active_ngram_head(model: Any) -> NgramHead | None:
    """Return the n-gram head if it has a term in the logits."""
    return model.ngram_head if model.config.ngram_weight else None


def get_ngram_tokens(document: EncodedDocument) -> Indices:
    fields = document.fields
    return extract_ngram_tokens(fields["input_ids"], fields["word_index"], fields.get("ngram_ids"))


def _copy_to_host(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()


def _compute_output_weights(model: Any, like: Tensor) -> np.ndarray:
    """Return the `[hidden_size, label_count]` map from states to logits. PEFT may have wrapped `classifier`."""
    hidden_size = model.config.hidden_size
    basis = torch.eye(hidden_size + 1, hidden_size, device=like.device, dtype=next(model.classifier.parameters()).dtype)
    outputs = model.classifier(basis).float()  # The last row is the output for a zero vector.
    return _copy_to_host((outputs[:-1] - outputs[-1]) * model.get_network_scale(outputs))


def _compute_pooling_weights(is_kept: np.ndarray, selector_scores: np.ndarray, uses_label_pooling: bool) -> np.ndarray:
    weights = is_kept[:, None].astype(np.float32) / max(is_kept.sum(), 1)
    if uses_label_pooling and is_kept.any():
        weights = weights + softmax(np.where(is_kept[:, None], selector_scores, -np.inf), axis=0)
    return weights


def _rank_predicted_labels(logits: np.ndarray, config: Any) -> list[int]:
    predictions = logits_to_predictions(logits[None], config.task, config.label_thresholds)[0]
    if config.task == SINGLE_LABEL:
        return [int(predictions)]
    ranking = np.argsort(-logits, kind="stable")
    return (ranking[predictions[ranking] > 0] if config.task == MULTI_LABEL else ranking).tolist()


def _merge_skipped_sentences(
    document: EncodedDocument, parses: list[Sentence]
) -> tuple[list[Span], list[Sentence | None], Indices]:
    """Return the spans and parses of all sentences in reading order, and their indices in `parses` or -1."""
    spans, passages = [parse.span for parse in parses], document.prepared.passages
    if passages is None:
        return spans, [*parses], np.arange(len(parses))
    spans += find_skipped_sentences(document.prepared.document.text, parses, passages)
    order = sorted(range(len(spans)), key=spans.__getitem__)
    indices = [index if index < len(parses) else -1 for index in order]
    return [spans[index] for index in order], [parses[i] if i >= 0 else None for i in indices], np.array(indices)


def _build_ngram_terms(
    model: Any, processor: Any, document: EncodedDocument, spans: list[Span], parses: list[Sentence | None]
) -> NgramTerms | None:
    if (head := get_active_ngram_head(model)) is None:
        return None
    ranges: WordTokenRanges | PassageTokenRanges
    if (passages := document.prepared.passages) is None:
        ranges = WordTokenRanges(document.fields["word_index"], list(filter(None, parses)))
    else:
        text, is_parsed = document.prepared.document.text, np.array([parse is not None for parse in parses])
        ranges = PassageTokenRanges(processor.get_plain_tokenizer(), text, passages, spans, is_parsed)
    return NgramTerms(head, model.config.ngram_weight, get_ngram_tokens(document), ranges)


def _gather_rows(values: np.ndarray, index: Indices) -> np.ndarray:
    """Return `values[index]`, with zeros where `index` is -1."""
    return np.concatenate([values, np.zeros_like(values[:1])])[index]


def build_explanations(
    model: Any, processor: Any, output: Any, documents: Sequence[EncodedDocument]
) -> Iterator[Explanation]:
    """Yield the explanation of each document of a batch, from the model's `output` with `output_sentences=True`."""
    config, sentences, label_names = model.config, output.sentences, model.config.label_names
    output_weights = _compute_output_weights(model, output.logits)
    batch_fields = [sentences.kept, sentences.attention, sentences.scores, sentences.contributions]
    batch_fields += [output.word_states, output.logits, output.base_scores]
    for document, *fields, word_states, logits, base_scores in zip(
        documents, *map(_copy_to_host, batch_fields), strict=True
    ):
        read_parses = document.prepared.document.sentences or [EMPTY_SENTENCE]
        kept, attention, selector_scores, network_scores = (values[: len(read_parses)] for values in fields)
        pooling_weights = _compute_pooling_weights(kept > 0, selector_scores, config.uses_label_pooling)
        first_words = np.cumsum([0, *(len(parse.words) for parse in read_parses)])
        network = NetworkTerms(network_scores, pooling_weights, first_words, word_states, output_weights)

        spans, parses, network_index = _merge_skipped_sentences(document, read_parses)
        scores, ngram_scores = _gather_rows(network_scores, network_index), None
        if ngrams := _build_ngram_terms(model, processor, document, spans, parses):
            ngram_scores = ngrams.sum_ranges(ngrams.ranges.sentence_bounds)
            scores += ngram_scores

        label_ids = _rank_predicted_labels(logits, config)
        table = SentenceTable(
            text=document.prepared.document.text,
            problem_type=config.task,
            label_names=label_names,
            explained_label_ids=label_ids or [int(logits.argmax())],
            spans=spans,
            parses=parses,
            is_kept=_gather_rows(kept > 0, network_index),
            attention=_gather_rows(attention, network_index),
            scores=scores,
            ngram_scores=ngram_scores,
            compute_word_scores=WordScorer(network, network_index, ngrams),
        )
        yield Explanation(
            labels=[label_names[label_id] for label_id in label_ids],
            scores=table.map_to_labels(logits_to_scores(logits[None], config.task)[0]),
            logits=table.map_to_labels(logits),
            base_scores=table.map_to_labels(base_scores),
            table=table,
        )


def explain(model: Any, processor: Any, text: Any) -> Explanation:
    """Classify one document, which is anything that `processor.parse` takes, and split its logits over sentences."""
    (prepared,) = processor.prepare_documents([text])
    if is_blank(prepared.document.text):
        raise BlankDocumentError("The text is empty or blank, so there is no label to explain.")
    document = EncodedDocument(prepared, processor.encode_document(prepared))
    with use_eval_mode(model), torch.inference_mode():
        output = model(**processor.pad([document.fields], return_tensors="pt").to(model.device), output_sentences=True)
        if not output.logits.isfinite().all():
            raise FloatingPointError(NON_FINITE_MESSAGE)
        (explanation,) = build_explanations(model, processor, output, [document])
    return explanation
