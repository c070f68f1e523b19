"""Select the constituents that carry a sentence's score."""

import numpy as np

from ..parsing.document import Sentence, Span, compute_depths

MAX_PHRASE_COUNT = 3
MAX_PHRASE_WORDS = 10
MAX_RUN_WORDS = 4
"""The limit on a phrase's length in a sentence without trees."""
LENGTH_OFFSET = 3
"""Added to a phrase's word count in the denominator of its density, so that single words are not favoured."""
MIN_RELATIVE_SCORE = 0.5
"""The minimum score of a further phrase, as a fraction of the first phrase's."""


def _find_subtree_spans(heads: list[int]) -> list[Span]:
    """Return the word span of each dependency subtree whose words are contiguous."""
    starts, ends, sizes = list(range(len(heads))), list(range(1, len(heads) + 1)), [1] * len(heads)
    for word in np.argsort(-compute_depths(heads))[:-1].tolist():
        head = heads[word]
        starts[head], ends[head] = min(starts[head], starts[word]), max(ends[head], ends[word])
        sizes[head] += sizes[word]
    return [(start, end) for start, end, size in zip(starts, ends, sizes, strict=True) if end - start == size]


def find_candidate_spans(sentence: Sentence) -> list[Span]:
    """Return the word spans of the single words and of the short constituents, subtrees or, without trees, runs."""
    is_lexical = [any(map(str.isalnum, word)) for word in sentence.words]
    word_count = len(is_lexical)
    if sentence.phrases or sentence.heads:
        spans = sentence.phrases or _find_subtree_spans(sentence.heads)
    else:
        spans = [
            (start, end)
            for start in range(word_count)
            for end in range(start + 2, min(start + MAX_RUN_WORDS, word_count) + 1)
            if is_lexical[start] and is_lexical[end - 1]
        ]
    spans = [(start, end) for start, end in spans if 1 < end - start <= MAX_PHRASE_WORDS and any(is_lexical[start:end])]
    return [*((index, index + 1) for index in range(word_count) if is_lexical[index] or not any(is_lexical)), *spans]


def select_phrases(sentence: Sentence, word_scores: np.ndarray) -> list[Span]:
    """Return non-overlapping word spans with positive sums of `word_scores`, in descending order of density.

    The density of a span is its sum over `sqrt(word_count + LENGTH_OFFSET)`. The spans cover at most half of the
    words, since marking most of a sentence tells a reader nothing.
    """
    starts, ends = np.array(find_candidate_spans(sentence)).T
    prefix_sums = np.append(0, word_scores.cumsum(dtype=np.float64))
    totals = prefix_sums[ends] - prefix_sums[starts]
    densities, is_available = totals / np.sqrt(ends - starts + LENGTH_OFFSET), totals > 0
    selected: list[Span] = []
    remaining_word_count = (len(word_scores) + 1) // 2
    while len(selected) < MAX_PHRASE_COUNT:
        is_available &= ends - starts <= remaining_word_count
        if not is_available.any():
            break
        best = np.where(is_available, densities, -np.inf).argmax()
        selected.append((int(starts[best]), int(ends[best])))
        remaining_word_count -= ends[best] - starts[best]
        is_available &= (ends <= starts[best]) | (starts >= ends[best])
        if len(selected) == 1:
            is_available &= totals >= MIN_RELATIVE_SCORE * totals[best]
    return selected
