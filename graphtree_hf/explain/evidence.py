"""A prediction with the terms of its logits, and the rankings of those terms."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..problem_types import REGRESSION
from .sentences import Phrase, SentenceEvidence, SentenceTable


class Quotation(NamedTuple):
    """A sentence as evidence for or against one label."""

    label: str
    margin: float
    sentence: SentenceEvidence
    phrases: list[Phrase]


@dataclass(frozen=True, eq=False)
class Evidence:
    """The data of an `Explanation`, which is all that the renderers read."""

    labels: list[str]
    """The predicted labels, the most probable first; for regression, the outputs' names."""
    scores: dict[str, float]
    """Each label's probability, or each regression output."""
    logits: dict[str, float] = field(repr=False)
    base_scores: dict[str, float] = field(repr=False)
    """The part of each logit that is independent of the text. The sentences' `scores` are the remainder."""
    table: SentenceTable = field(repr=False)

    @property
    def text(self) -> str:
        return self.table.text

    @property
    def is_regression(self) -> bool:
        return self.table.problem_type == REGRESSION

    @property
    def label(self) -> str:
        """The first of `labels` or, if no label is predicted, the most probable one."""
        return self.table.label_names[self.table.explained_label_ids[0]]

    @cached_property
    def sentences(self) -> list[SentenceEvidence]:
        """All sentences in reading order, including those that a token budget skipped."""
        return [SentenceEvidence(self.table, index) for index in range(len(self.table.spans))]

    def evidence(self, label: str | None = None) -> list[SentenceEvidence]:
        """Return the sentences in descending order of their margin for `label`, by default `self.label`."""
        margins = self.table.margins[:, self.table.get_label_id(self.label if label is None else label)]
        return [self.sentences[index] for index in np.argsort(-margins, kind="stable").tolist()]

    def find_quotations(self, label: str | None = None, count: int = 5, against: bool = False) -> list[Quotation]:
        """Return up to `count` sentences with distinct texts that weigh most for `label`, or `against` it."""
        return list(
            islice(self.iterate_quotations(self.label if label is None else label, -1 if against else 1), count)
        )

    def iterate_quotations(self, label: str, sign: int | None = None) -> Iterator[Quotation]:
        """Yield the sentences with distinct texts whose margin has `sign`, by default as `compute_strengths` does."""
        margins = self.table.margins[:, self.table.get_label_id(label)]
        strengths = compute_strengths(margins, self.table.problem_type) if sign is None else sign * margins
        seen_texts: set[str] = set()
        for index in np.argsort(-strengths, kind="stable")[: (strengths > 0).sum()].tolist():
            sentence = SentenceEvidence(self.table, index)
            if (text := " ".join(sentence.text.split())) not in seen_texts:
                seen_texts.add(text)
                yield Quotation(label, float(margins[index]), sentence, sentence.find_phrases(label))

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the parses, as JSON types."""
        names = "span", "text", "kept", "skipped", "attention", "scores", "margins"
        sentences = [
            {name: getattr(sentence, name) for name in names} | {"phrases": list(map(vars, sentence.phrases))}
            for sentence in self.sentences
        ]
        fields = {name: getattr(self, name) for name in ("labels", "scores", "logits", "base_scores")}
        return fields | {"sentences": sentences}


def compute_strengths(margins: np.ndarray, problem_type: str) -> np.ndarray:
    """Return the key for one ranked list of evidence. Lowering a regression output is evidence, as raising it is."""
    return np.abs(margins) if problem_type == REGRESSION else margins
