"""Hash and count the 1-grams and 2-grams of token ids. Saved n-gram heads depend on this hash function."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .segments import Indices, PlanIndices

BUCKET_BITS = 24
"""Few enough that dozens of token pairs share each bucket, and enough that those of one corpus rarely collide."""
BUCKET_COUNT = 1 << BUCKET_BITS


class NgramCounts(NamedTuple):
    """The distinct n-grams of each document, ordered by document and then by bucket."""

    buckets: PlanIndices
    counts: PlanIndices
    document_index: PlanIndices
    document_starts: PlanIndices
    """`[document_count]`, the index of each document's first n-gram."""


def hash_ngrams(token_ids: ArrayLike) -> Indices:
    """Return the bucket of each of the `n` tokens, followed by the bucket of each of the `n - 1` adjacent pairs."""
    unigrams = np.asarray(token_ids).astype(np.uint64) + np.uint64(1)
    keys = np.concatenate([unigrams, unigrams[:-1] << np.uint64(32) | unigrams[1:]])
    keys *= np.uint64(0x9E3779B97F4A7C15)
    keys ^= keys >> np.uint64(32)
    keys *= np.uint64(0xD6E8FEB86659FD93)
    return (keys >> np.uint64(64 - BUCKET_BITS)).astype(np.int64)


def count_ngrams(documents: Sequence[ArrayLike]) -> NgramCounts:
    """Count the n-grams of each of `documents`, which are sequences of token ids."""
    keys = np.concatenate([hash_ngrams(ids) | index << BUCKET_BITS for index, ids in enumerate(documents)])
    keys, counts = np.unique(keys, return_counts=True)
    document_index, buckets = np.divmod(keys, BUCKET_COUNT)
    return NgramCounts(buckets, counts, document_index, np.searchsorted(document_index, np.arange(len(documents))))


def extract_ngram_tokens(input_ids: ArrayLike, word_index: ArrayLike, ngram_ids: ArrayLike | None) -> Indices:
    """Return the token ids that the n-gram head reads from one encoded document, padded or not.

    Under a token budget `input_ids` covers the selected passages only, and `ngram_ids` holds every token's id plus 1.
    """
    if ngram_ids is None:
        return np.asarray(input_ids)[np.asarray(word_index) > 0]
    shifted_ids = np.asarray(ngram_ids, dtype=np.int64)
    return shifted_ids[shifted_ids > 0] - 1
