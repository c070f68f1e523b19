"""Sentences and words without trees, by rules alone."""

import re
from itertools import pairwise

import numpy as np

from .document import Sentence
from .segmentation import get_code_points, normalize_text
from .sentence_rules import find_boundaries

PUNCTUATION = r"!-/:-@\[-`{-~¡§«¶·»¿،؟।\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
IDEOGRAPHS = r"\u3400-\u9fff"
# Not `\w`, which excludes combining marks and would cut words at each accent or vowel sign.
LETTERS = rf"[^ \n{PUNCTUATION}{IDEOGRAPHS}]++"
WORD = re.compile(rf"[ \n]?(?:{LETTERS}(?:(?:['’]|(?<=\d)[.,](?=\d)){LETTERS})*+|\.+|-+|=+|\*+|_+|.)")


def split_into_sentences(text: str) -> list[Sentence]:
    """Return the sentences of `text`, with empty `heads` and `phrases`."""
    normalized, positions = normalize_text(text)
    matches = WORD.findall(normalized)  # Each includes its preceding whitespace, so together they are the whole text.
    if not matches:
        return []
    lengths = np.fromiter(map(len, matches), dtype=np.int64, count=len(matches))
    ends = lengths.cumsum()
    has_space = get_code_points(normalized)[ends - lengths]
    has_space = (has_space == ord(" ")) | (has_space == ord("\n"))
    starts = ends - lengths + has_space
    words, spaces = list(map(str.lstrip, matches)), [True, *has_space[1:].tolist()]
    word_spans = list(zip(positions[starts].tolist(), (positions[ends - 1] + 1).tolist(), strict=True))
    first_words = starts.searchsorted(find_boundaries(normalized).sentence_starts).tolist()
    return [
        Sentence(words[start:end], word_spans[start:end], spaces[start:end], heads=[], phrases=[])
        for start, end in pairwise([*first_words, len(words)])
    ]
