"""Sample a corpus, and split it for cross-validation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..data.corpus import Corpus
from ..data.splits import Split


def sample_split(split: Split, max_size: int | None) -> Split:
    """Return at most `max_size` documents, the same ones for every system and seed."""
    return split.select(np.sort(np.random.default_rng(0).permutation(len(split))[:max_size]))


def sample_corpus(corpus: Corpus, max_sizes: Mapping[str, int | None]) -> Corpus:
    return replace(corpus, splits={name: sample_split(split, max_sizes[name]) for name, split in corpus.splits.items()})


def split_into_folds(corpus: Corpus, fold_count: int) -> Iterator[Corpus]:
    """Pool all splits. Each stratified fold is the test split once, and validation is held out from the rest."""
    pooled = Split.concatenate(list(corpus.splits.values()))
    folds = pooled.assign_folds(fold_count, seed=0)
    for fold in range(fold_count):
        splits = {
            "train": pooled.select(np.flatnonzero(folds != fold)),
            "test": pooled.select(np.flatnonzero(folds == fold)),
        }
        yield replace(corpus, splits=splits).hold_out_validation()


def add_shared_pool(folds: list[Corpus]) -> list[Corpus]:
    """Return `folds` with one `pool` of all their examples, which is parsed and encoded once."""
    examples = Split.concatenate([split for fold in folds for split in fold.splits.values()])
    pool = examples.select(list({key: row for row, key in enumerate(examples.get_example_keys())}.values()))
    return [replace(fold, pool=pool) for fold in folds]
