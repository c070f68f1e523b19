"""Parsed documents, as plain data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Sentence:
    words: list[str]
    word_spans: list[Span]
    """Each word's `(start, end)` in the document's text."""
    spaces: list[bool]
    """Whether whitespace, or the start of a paragraph, precedes each word."""
    heads: list[int]
    """The index of each word's head; the root has its own index. Empty without a dependency parser."""
    phrases: list[Span]
    """Half-open word spans in preorder: the whole sentence, then each phrase of two words or more.
    Empty without a constituency parser."""

    @property
    def span(self) -> Span:
        """The sentence's `(start, end)` in the document's text."""
        return self.word_spans[0][0], self.word_spans[-1][1]

    def slice_words(self, start: int, end: int) -> "Sentence":
        """Return words `start` to `end` as a sentence. Its root is the shallowest word that loses its head."""
        heads = []
        if self.heads:
            orphans = [i for i in range(start, end) if self.heads[i] == i or not start <= self.heads[i] < end]
            root = min(orphans, key=compute_depths(self.heads).__getitem__)
            heads = [(head if start <= head < end else root) - start for head in self.heads[start:end]]
        clipped = ((max(first, start) - start, min(last, end) - start) for first, last in self.phrases)
        phrases = normalize_phrases(clipped, end - start) if self.phrases else []
        return Sentence(self.words[start:end], self.word_spans[start:end], self.spaces[start:end], heads, phrases)

    def split(self, max_words: int) -> Iterator["Sentence"]:
        """Yield parts of at most `max_words`, cut where the fewest dependencies cross, preferably after punctuation."""
        word_count, start = len(self.words), 0
        if word_count <= max_words:
            yield self
            return
        arc_starts, arc_ends = np.sort([np.arange(word_count), self.heads or np.arange(word_count)], 0) + 1
        opened, closed = (np.bincount(indices, minlength=word_count + 1) for indices in (arc_starts, arc_ends))
        costs = np.cumsum(opened - closed)[:-1] - 2 * np.array([False, *(word in ",;:." for word in self.words[:-1])])
        costs += word_count * ~np.array(self.spaces)
        while word_count - start > max_words:
            first, last = start + max_words // 2, min(start + max_words, word_count - max_words // 4)
            end = first + int(costs[first : last + 1].argmin())
            yield self.slice_words(start, end)
            start = end
        yield self.slice_words(start, word_count)

    def compute_phrase_depths(self) -> list[int]:
        """For each word, the number of phrases that contain both it and the next. This determines the tree."""
        changes = [0] * len(self.words)
        for start, end in self.phrases:
            changes[start] += 1
            changes[end - 1] -= 1
        return list(accumulate(changes))

    def check(self) -> None:
        """Raise `ValueError` unless the heads, if there are any, form one tree and the phrases nest."""
        word_count = len(self.words)
        if not 0 < word_count == len(self.word_spans) == len(self.spaces) or len(self.heads) not in (0, word_count):
            raise ValueError("it needs one or more words, and a head, a span and a space flag for each")
        if invalid_heads := [head for head in self.heads if not 0 <= head < word_count]:
            raise ValueError(f"the zero-based head index {invalid_heads[0]} is outside its {word_count} words")
        if self.heads:
            if (root_count := sum(head == index for index, head in enumerate(self.heads))) != 1:
                raise ValueError(f"it has {root_count} roots")
            compute_depths(self.heads)
        open_ends = [word_count]
        for start, end in sorted(self.phrases, key=_get_preorder_key):
            while len(open_ends) > 1 and open_ends[-1] <= start:
                open_ends.pop()
            if not 0 <= start < end <= open_ends[-1]:
                raise ValueError(f"its phrase {start, end} crosses another or is outside the sentence")
            open_ends.append(end)


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    sentences: list[Sentence]


def _get_preorder_key(span: Span) -> Span:
    return span[0], -span[1]


def normalize_phrases(spans: Iterable[Span], word_count: int) -> list[Span]:
    """Return nested spans in the form of `Sentence.phrases`, with unary chains collapsed."""
    phrases = {(0, word_count), *((start, end) for start, end in spans if end - start > 1)}
    return sorted(phrases, key=_get_preorder_key)


def compute_depths(heads: Sequence[int]) -> np.ndarray:
    """Return each word's distance from the root, by pointer jumping."""
    ancestors = np.array(heads)
    is_root = ancestors == np.arange(len(heads))
    depths = (~is_root).astype(int)
    for _ in range(len(heads).bit_length()):
        depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
    if not is_root[ancestors].all():
        raise ValueError("its heads form a cycle")
    return depths
