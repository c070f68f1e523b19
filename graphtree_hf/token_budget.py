"""Select the passages of a document that the parsers and the network read, by their n-gram scores."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from tokenizers import Tokenizer

from .batching.segments import Indices
from .nn.ngram_head import NgramHead
from .parsing.document import Span
from .parsing.parser_file import ParserFile
from .parsing.segmentation import normalize_text, normalize_whitespace, split_into_passages

MIN_TOKEN_BUDGET = 16
MAX_PASSAGE_CHARACTERS = 560
"""About 128 tokens. A passage has at least half as many characters, where the text allows."""
LENGTH_OFFSET = 32
"""Added to a passage's token count in the denominator of its score, so that short passages are not favoured."""
TOKENIZER_BATCH_SIZE = 1024


class Passages(NamedTuple):
    """A document cut into passages, before any parsing."""

    spans: list[Span]
    token_ids: Indices
    """The tokens of all passages, which the n-gram head reads."""
    token_counts: Indices
    """`[passage_count]`."""


def _prepare_for_tokenizer(normalized_text: str) -> str:
    # The leading space gives a passage's first word the same tokens as inside a running text.
    return " " + normalize("NFC", normalized_text).replace("\n", " ")


def tokenize_passages(tokenizer: Tokenizer, text: str, token_budget: int | None) -> Passages:
    max_characters = min(MAX_PASSAGE_CHARACTERS, 2 * (token_budget or MAX_PASSAGE_CHARACTERS))
    return tokenize_spans(tokenizer, text, split_into_passages(text, max_characters // 2, max_characters))


def tokenize_spans(tokenizer: Tokenizer, text: str, spans: list[Span]) -> Passages:
    token_ids: list[list[int]] = []
    for start in range(0, len(spans), TOKENIZER_BATCH_SIZE):
        batch = spans[start : start + TOKENIZER_BATCH_SIZE]
        texts = [_prepare_for_tokenizer(normalize_whitespace(text[slice(*span)])) for span in batch]
        token_ids += [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    token_counts = np.array([len(ids) for ids in token_ids], dtype=np.int64)
    return Passages(spans, np.fromiter(chain.from_iterable(token_ids), np.int64), token_counts)


def find_token_positions(tokenizer: Tokenizer, text: str, passages: Passages) -> Indices:
    """Return the index in `text` of the last character of each of `passages.token_ids`."""
    positions = [np.zeros(0, dtype=np.int64)]
    for start, end in passages.spans:
        block = normalize_text(text[start:end])
        prepared = _prepare_for_tokenizer(block.text)
        ends = np.array(
            [end for _, end in tokenizer.encode(prepared, add_special_tokens=False).offsets], dtype=np.int64
        )
        # Composing accents shortens a text, and the positions are then interpolated.
        positions.append(start + block.positions[(ends - 2).clip(min=0) * len(block.text) // (len(prepared) - 1)])
    return np.concatenate(positions)


def pack_passage_scorer(head: NgramHead) -> ParserFile:
    """Serialize a copy of the n-gram head for the processor, which selects before the model runs."""
    tensors = {name: value.cpu() for name, value in head.state_dict().items()}
    weight = tensors["weight"]
    # Only the order of the passages matters, so the weights are scaled into the range of float16.
    return ParserFile.pack({}, tensors | {"weight": (weight / weight.abs().max().clamp(min=1e-30)).half()})


@lru_cache(maxsize=4)
def load_passage_scorer(file: ParserFile) -> NgramHead:
    return NgramHead.from_tensors(file.load_tensors())


def select_passages(passages: Passages, scorer: NgramHead, token_budget: int) -> np.ndarray:
    """Return a mask of the best passages that fit in `token_budget`. The best passage is always selected.

    A passage's score is the largest of its contributions to the labels, over `sqrt(token_count + LENGTH_OFFSET)`.
    """
    counts = passages.token_counts
    contributions = scorer.compute_contributions(passages.token_ids, counts.cumsum() - counts).numpy()
    strength = np.abs(contributions[:, 0]) if contributions.shape[1] == 1 else contributions.max(1)
    is_selected, remaining = np.zeros(len(counts), dtype=bool), token_budget
    for index in np.argsort(-strength / np.sqrt(counts + LENGTH_OFFSET), kind="stable").tolist():
        if counts[index] <= remaining or remaining == token_budget:
            is_selected[index] = True
            remaining -= counts[index]
    return is_selected


def merge_adjacent_spans(spans: Sequence[Span], mask: np.ndarray) -> list[Span]:
    """Return one span for each run of consecutive `spans` for which `mask` is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(spans[first][0], spans[end - 1][1]) for first, end in edges.tolist()]


def blank_spans(text: str, spans: Sequence[Span]) -> str:
    """Replace each of `spans` with a paragraph break of the same length, so that all positions are preserved."""
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], "\n\n".ljust(end - start)[: end - start]]
        position = end
    return "".join([*parts, text[position:]])
