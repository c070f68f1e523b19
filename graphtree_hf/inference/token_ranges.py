"""Find the sentences that a token budget skipped, and the n-gram head's tokens in each sentence and word."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from tokenizers import Tokenizer

from ..batching.segments import Indices
from ..data.rows import is_blank
from ..parsing.document import Sentence, Span
from ..parsing.segmentation import normalize_text
from ..parsing.sentence_rules import find_boundaries
from ..token_budget import Passages, find_token_positions, tokenize_spans


def find_skipped_sentences(text: str, parses: Sequence[Sentence], passages: Passages) -> list[Span]:
    """Split the text outside `parses` at the sentence boundaries that rules find, and between passages."""
    passage_starts = np.array([start for start, _ in passages.spans])
    bounds = [0, *(position for parse in parses for position in parse.span), len(text)]
    spans: list[Span] = []
    for start, end in zip(bounds[::2], bounds[1::2], strict=True):
        if is_blank(text[start:end]):
            continue
        normalized, positions = normalize_text(text[start:end])
        sentence_starts = start + positions[find_boundaries(normalized).sentence_starts]
        cuts = np.union1d(sentence_starts, passage_starts[slice(*passage_starts.searchsorted([start, end]))]).tolist()
        spans += [(first, first + len(text[first:last].rstrip())) for first, last in pairwise([*cuts, end])]
    return spans


class WordTokenRanges:
    """Token ranges for a head that reads `input_ids`, in which every token belongs to a word."""

    def __init__(self, word_index: Indices, parses: Sequence[Sentence]) -> None:
        self.first_words = np.cumsum([0, *(len(parse.words) for parse in parses)])
        self.word_bounds = word_index[word_index > 0].searchsorted(np.arange(self.first_words[-1] + 1), side="right")
        self.sentence_bounds = self.word_bounds[self.first_words]

    def find_word_bounds(self, index: int, parse: Sentence) -> Indices:
        """Return the first token of each word of sentence `index`, followed by the end of its last word."""
        return self.word_bounds[self.first_words[index] : self.first_words[index + 1] + 1]


class PassageTokenRanges:
    """Token ranges for a head that reads `ngram_ids`, the tokens of all passages, which are aligned by position."""

    def __init__(
        self, tokenizer: Tokenizer, text: str, passages: Passages, spans: Sequence[Span], is_parsed: np.ndarray
    ) -> None:
        self.tokenizer, self.text, self.passages = tokenizer, text, passages
        self.passage_bounds = np.append(0, passages.token_counts.cumsum())
        self.position_cache: dict[int, Indices] = {}
        first_tokens = self._find_first_tokens(np.array([start for start, _ in spans]), is_parsed)
        self.sentence_bounds = np.maximum.accumulate([0, *first_tokens[1:], self.passage_bounds[-1]])

    def _find_positions(self, passage: int) -> Indices:
        if passage not in self.position_cache:
            token_ids = self.passages.token_ids[slice(*self.passage_bounds[passage : passage + 2])]
            selected = Passages([self.passages.spans[passage]], token_ids, self.passages.token_counts[[passage]])
            self.position_cache[passage] = find_token_positions(self.tokenizer, self.text, selected)
        return self.position_cache[passage]

    def _find_first_tokens(self, starts: Indices, is_parsed: np.ndarray) -> Indices:
        """Return the index of the first token at or after each of the character positions `starts`.

        Positions for every token would cost more than the prediction. Rules cut skipped text at whitespace, so there
        it suffices to count the tokens of each sentence but the last of its passage.
        """
        passage_starts = np.array([start for start, _ in self.passages.spans])
        passage_index = (passage_starts.searchsorted(starts, side="right") - 1).clip(min=0)
        is_inner = starts > passage_starts[passage_index]
        is_counted = is_inner & ~np.isin(passage_index, passage_index[is_parsed])
        previous_starts = np.maximum(np.append(0, starts[:-1]), passage_starts[passage_index])
        spans = list(zip(previous_starts[is_counted].tolist(), starts[is_counted].tolist(), strict=True))
        counts = np.zeros_like(starts)
        counts[is_counted] = tokenize_spans(self.tokenizer, self.text, spans).token_counts
        totals = np.append(0, counts.cumsum())
        offsets = totals[1:] - totals[passage_index.searchsorted(passage_index)]
        for index in np.flatnonzero(is_inner & ~is_counted):
            offsets[index] = self._find_positions(passage_index[index]).searchsorted(starts[index])
        return self.passage_bounds[passage_index] + np.minimum(offsets, self.passages.token_counts[passage_index])

    def find_word_bounds(self, index: int, parse: Sentence) -> Indices:
        """Return the first token of each word of sentence `index`, followed by the end of its last word."""
        start, end = self.sentence_bounds[index : index + 2]
        if start == end:
            return np.full(len(parse.words) + 1, start)
        first, last = self.passage_bounds.searchsorted([start, end - 1], side="right") - 1
        positions = np.concatenate([self._find_positions(passage) for passage in range(first, last + 1)])
        word_starts = [word_start for word_start, _ in parse.word_spans[1:]]
        inner_bounds = (self.passage_bounds[first] + positions.searchsorted(word_starts)).clip(start, end)
        return np.concatenate([[start], inner_bounds, [end]])
