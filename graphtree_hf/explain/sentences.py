"""The scores of a document's sentences, as arrays and as one view for each sentence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..parsing.document import Sentence, Span
from ..parsing.word_rules import split_into_sentences
from ..problem_types import SINGLE_LABEL
from .phrases import select_phrases


def compute_margins(scores: np.ndarray, problem_type: str) -> np.ndarray:
    """Return the effect of `[..., label_count]` logit terms on each label's decision.

    A softmax ignores what all labels share, so for a single-label task this is each label's score minus the mean score
    of the other labels. For the other tasks it is `scores`.
    """
    label_count = scores.shape[-1]
    if problem_type != SINGLE_LABEL or label_count == 1:
        return scores
    return (scores - scores.mean(-1, keepdims=True)) * (label_count / (label_count - 1))


@dataclass(frozen=True, eq=False)
class SentenceTable:
    """All sentences of one document, in reading order."""

    text: str
    problem_type: str
    label_names: list[str]
    explained_label_ids: list[int]
    """The predicted labels or, if there is none, the most probable one."""
    spans: list[Span]
    parses: list[Sentence | None]
    """`None` for a sentence that the token budget skipped."""
    is_kept: np.ndarray
    attention: np.ndarray
    scores: np.ndarray
    """`[sentence_count, label_count]`, each sentence's term in each logit."""
    ngram_scores: np.ndarray | None
    """The n-gram head's part of `scores`, if the logits have one."""
    compute_word_scores: Callable[[int, Sentence], np.ndarray]
    """Splits the scores of the sentence with this index and parse into `[word_count, label_count]` terms."""

    @cached_property
    def margins(self) -> np.ndarray:
        return compute_margins(self.scores, self.problem_type)

    def get_label_id(self, label: str) -> int:
        if label not in self.label_names:
            raise ValueError(f"label={label!r} is not one of the model's labels: {self.label_names!r:.300}.")
        return self.label_names.index(label)

    def map_to_labels(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.label_names, values.tolist(), strict=True))


@dataclass(frozen=True)
class Phrase:
    span: Span
    """`(start, end)` in the document's text."""
    text: str
    scores: dict[str, float]
    """Its words' term in each label's logit."""


class SentenceEvidence:
    """One row of a `SentenceTable`. Its dictionaries, words and phrases are computed on first access."""

    def __init__(self, table: SentenceTable, index: int) -> None:
        self._table, self.index = table, index

    def __repr__(self) -> str:
        return f"SentenceEvidence(span={self.span}, text={self.text!r}, kept={self.kept}, skipped={self.skipped})"

    @property
    def span(self) -> Span:
        """`(start, end)` in the document's text."""
        return self._table.spans[self.index]

    @property
    def text(self) -> str:
        return self._table.text[slice(*self.span)]

    @property
    def kept(self) -> bool:
        """Whether the selector passed it to the document graph. If not, only its n-grams score."""
        return bool(self._table.is_kept[self.index])

    @property
    def skipped(self) -> bool:
        """Whether the token budget excluded it from the parsers and the network."""
        return self._table.parses[self.index] is None

    @property
    def attention(self) -> float:
        """Its share of the document's attention; 0 unless it is `kept`."""
        return float(self._table.attention[self.index])

    @cached_property
    def scores(self) -> dict[str, float]:
        """Its term in each label's logit."""
        return self._table.map_to_labels(self._table.scores[self.index])

    @cached_property
    def margins(self) -> dict[str, float]:
        """Its evidence for (above 0) or against each label, as `compute_margins` defines it."""
        return self._table.map_to_labels(self._table.margins[self.index])

    @cached_property
    def parse(self) -> Sentence:
        """Its words and trees. A skipped sentence has words from rules, and no trees."""
        if (parse := self._table.parses[self.index]) is not None:
            return parse
        words, offset = Sentence([], [], [], heads=[], phrases=[]), self.span[0]
        for part in split_into_sentences(self.text):
            words.words.extend(part.words)
            words.word_spans.extend((offset + start, offset + end) for start, end in part.word_spans)
            words.spaces.extend(part.spaces)
        return words

    @property
    def word_scores(self) -> np.ndarray:
        """`[word_count, label_count]`, the terms of `parse.words`, which sum to `scores`."""
        return self._table.compute_word_scores(self.index, self.parse)

    @cached_property
    def phrases(self) -> list[Phrase]:
        """`find_phrases` for the predicted label on which this sentence has the largest effect."""
        label_ids = self._table.explained_label_ids
        label_id = label_ids[np.abs(self._table.margins[self.index, label_ids]).argmax()]
        return self.find_phrases(self._table.label_names[label_id])

    def find_phrases(self, label: str) -> list[Phrase]:
        """Return the non-overlapping phrases that carry its margin for or against `label`, the strongest first."""
        table, word_scores, word_spans = self._table, self.word_scores, self.parse.word_spans
        label_id = table.get_label_id(label)
        sign = np.sign(table.margins[self.index, label_id])
        phrases = []
        for start, end in select_phrases(
            self.parse, sign * compute_margins(word_scores, table.problem_type)[:, label_id]
        ):
            span = word_spans[start][0], word_spans[end - 1][1]
            phrases.append(Phrase(span, table.text[slice(*span)], table.map_to_labels(word_scores[start:end].sum(0))))
        return phrases
