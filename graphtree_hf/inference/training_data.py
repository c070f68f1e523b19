"""Recognise the data that a model was trained on, from digests stored in its config.

A digest covers a whole split, or a group of texts that are adjacent in its hash order. It can be reproduced only from
all of those texts, so it reveals no text, and one document alone cannot be tested for membership.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

from ..data.splits import normalize_text

GROUP_SIZE = 4
"""No digest covers fewer texts, since that would approach a membership test for one document."""
MAX_GROUP_COUNT = 32
GROUP_DIGEST_LENGTH = 16
PARTIAL = "partial"
"""The key of the groups' digests. Groups survive the addition or removal of rows elsewhere in the split."""
UNKNOWN = "unknown"
UNKNOWN_DIGESTS: Mapping[str, Sequence[str]] = {UNKNOWN: ()}
"""Stands for the digests of a model that has none, so that a model continued from it still reports `UNKNOWN`."""


def _hash_texts(texts: Iterable[str]) -> set[bytes]:
    """Hash the non-blank texts, ignoring case and whitespace, which vary with the file format."""
    return {hashlib.sha256(text.encode(errors="replace")).digest() for text in map(normalize_text, texts) if text}


def _combine_hashes(hashes: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()


def _compute_group_digests(hashes: set[bytes], step: int = 1) -> list[str]:
    """Digest each run of `GROUP_SIZE` sorted hashes that starts at a multiple of `step`."""
    ordered = sorted(hashes)
    starts = range(0, len(ordered) - GROUP_SIZE + 1, step)
    return [_combine_hashes(ordered[start : start + GROUP_SIZE])[:GROUP_DIGEST_LENGTH] for start in starts]


def compute_data_digests(
    train_texts: Iterable[str],
    validation_texts: Iterable[str] = (),
    previous: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, list[str]]:
    """Return the value of `config.training_data_digests`. Row order and duplicate rows do not affect it.

    Args:
        train_texts: The texts that the weights are fitted to.
        validation_texts: The texts that select and calibrate the model. The union of both is recorded too, which is
            the training file if validation was held out from it.
        previous: Digests to keep, such as those of the checkpoint from which training continues.
    """
    train, validation = _hash_texts(train_texts), _hash_texts(validation_texts)
    digests = {split: list(values) for split, values in (previous or {}).items()}
    for split, hashes in {"train": train, "validation": validation, "train_and_validation": train | validation}.items():
        if len(hashes) >= GROUP_SIZE:
            group_digests = _compute_group_digests(hashes, step=math.ceil(len(hashes) / MAX_GROUP_COUNT))
            for key, new_digests in ((split, [_combine_hashes(hashes)]), (PARTIAL, group_digests)):
                digests[key] = list(dict.fromkeys([*digests.get(key, ()), *new_digests]))
    return digests


def find_training_split(texts: Iterable[str], digests: Mapping[str, Sequence[str]]) -> str | None:
    """Return the part of the training data that `texts` are, or `None` if they match no digest.

    Returns:
        `"train"`, `"train_and_validation"` or `"validation"` for that whole set; `PARTIAL` if they contain a group;
        `UNKNOWN` if nothing matches and some of the training data has no digests.
    """
    hashes = _hash_texts(texts)
    digest = _combine_hashes(hashes)
    for split in ("train", "train_and_validation", "validation"):
        if digest in digests.get(split, ()):
            return split
    if set(digests.get(PARTIAL, ())).intersection(_compute_group_digests(hashes)):
        return PARTIAL
    return UNKNOWN if UNKNOWN in digests else None
