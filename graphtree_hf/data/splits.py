"""The documents of one split with their targets, and their stratified folds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold


def normalize_text(text: str) -> str:
    """A key that is equal for copies of a text, whatever their case, whitespace and Unicode form."""
    return " ".join(normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Split:
    ids: list[Any]
    texts: list[str]
    targets: np.ndarray
    """`[len]` label ids or regression values, or `[len, label_count]` zeros and ones."""

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, indices: Sequence[int] | np.ndarray) -> "Split":
        return Split([self.ids[i] for i in indices], [self.texts[i] for i in indices], self.targets[list(indices)])

    @staticmethod
    def concatenate(splits: Sequence["Split"]) -> "Split":
        ids = [document_id for split in splits for document_id in split.ids]
        texts = [text for split in splits for text in split.texts]
        return Split(ids, texts, np.concatenate([split.targets for split in splits]))

    def get_example_keys(self) -> list[tuple[str, bytes]]:
        """A hashable `(text, target)` for each document."""
        return [(text, target.tobytes()) for text, target in zip(self.texts, self.targets, strict=True)]

    def normalize_texts(self) -> list[str]:
        return [normalize_text(text) for text in self.texts]

    def get_strata(self) -> np.ndarray:
        """Each document's class, its rarest label (-1 if it has none), or its regression value."""
        if self.targets.ndim == 1:
            return self.targets
        return np.where(self.targets.any(1), np.where(self.targets, self.targets.sum(0), np.inf).argmin(1), -1)

    def assign_folds(self, fold_count: int, seed: int) -> np.ndarray:
        """Each document's fold index, stratified. Copies of a text share a fold."""
        first_indices: dict[str, int] = {}
        first_copy = np.array([first_indices.setdefault(text, i) for i, text in enumerate(self.normalize_texts())])
        distinct_indices = np.array(list(first_indices.values()))
        folds = np.zeros(len(self), dtype=int)
        if (fold_count := min(fold_count, len(distinct_indices))) < 2:
            return folds
        strata = self.get_strata()[distinct_indices]
        if strata.dtype.kind == "f":  # Regression values, in quantile bins of `fold_count` documents.
            strata = strata.argsort(kind="stable").argsort() // fold_count
        # StratifiedKFold raises if every stratum is smaller than `fold_count`, and warns if any is.
        can_stratify = np.unique(strata, return_counts=True)[1].max() >= fold_count
        splitter = (StratifiedKFold if can_stratify else KFold)(fold_count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for fold, (_, held_out) in enumerate(splitter.split(distinct_indices, strata)):
                folds[distinct_indices[held_out]] = fold
        return folds[first_copy]
