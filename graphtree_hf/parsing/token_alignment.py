"""Align a parsed document with the encoder's tokens."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, chain, count, pairwise
from typing import NamedTuple
from unicodedata import is_normalized, normalize

import numpy as np
from tokenizers import Tokenizer

from ..field_names import TREE_FIELDS
from .document import Sentence, compute_depths, normalize_phrases
from .segmentation import replace_surrogates

MIN_CHUNK_WORDS = 20_000
"""Long documents are encoded in chunks, because a `tokenizers` encoding takes hundreds of bytes a token."""


class EncodedChunk(NamedTuple):
    words: list[str]
    """Each with its leading space, if it has one."""
    token_ids: list[int]
    first_words: np.ndarray
    """`[token_count]`, the index in `words` of the first word that each token covers."""
    last_words: np.ndarray


def _split_into_chunks(sentences: Sequence[Sentence]) -> Iterator[Sequence[Sentence]]:
    start = word_count = 0
    for index, sentence in enumerate(sentences):
        if word_count >= MIN_CHUNK_WORDS and sentence.spaces[0]:
            yield sentences[start:index]
            start, word_count = index, 0
        word_count += len(sentence.words)
    if word_count:
        yield sentences[start:]


def _get_word_chunks(sentences: Sequence[Sentence]) -> Iterator[tuple[list[str], list[bool]]]:
    """Yield each chunk's words, with their leading spaces, and whether each has one."""
    for chunk_index, chunk in enumerate(_split_into_chunks(sentences)):
        words = list(chain.from_iterable(sentence.words for sentence in chunk))
        spaces = list(chain.from_iterable(sentence.spaces for sentence in chunk))
        spaces[0] = chunk_index > 0
        # A combining accent would otherwise get other tokens than the precomposed letter.
        if not is_normalized("NFC", " ".join(words)):
            words = [normalize("NFC", word) for word in words]
        yield [" " + word if space else word for word, space in zip(words, spaces, strict=True)], spaces


def _encode_words(tokenizer: Tokenizer, words: list[str], spaces: list[bool]) -> EncodedChunk:
    """Encode `words` as running text, and map each token to the words that it covers."""
    (encoding,) = tokenizer.encode_batch([replace_surrogates("".join(words))], add_special_tokens=False)
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), dtype=np.int64).reshape(-1, 2)
    boundaries = np.fromiter(map(len, words), dtype=np.int64).cumsum()[:-1]
    first_words = boundaries.searchsorted(offsets[:, 0], side="right")
    # A token that includes a trailing space does not cover the word after that space.
    last_words = (boundaries + np.array(spaces[1:], dtype=bool)).searchsorted(offsets[:, 1], side="left")
    return EncodedChunk(words, encoding.ids, first_words, np.maximum(first_words, last_words))


def _concatenate_sentences(sentences: Sequence[Sentence]) -> Sentence:
    """Return one sentence whose root is that of the first."""
    merged = Sentence([], [], [], [], [])
    root = next((index for index, head in enumerate(sentences[0].heads) if head == index), 0)
    for sentence in sentences:
        offset = len(merged.words)
        merged.heads.extend(root if head == index else offset + head for index, head in enumerate(sentence.heads))
        merged.phrases.extend((offset + start, offset + end) for start, end in sentence.phrases)
        merged.words.extend(sentence.words)
        merged.word_spans.extend(sentence.word_spans)
        merged.spaces.extend(sentence.spaces)
    return merged


def _merge_words(sentence: Sentence, is_continuation: np.ndarray) -> Sentence:
    """Join each word where `is_continuation` to the preceding one. A group takes its shallowest word's node."""
    groups = list(pairwise([*np.flatnonzero(~is_continuation).tolist(), len(sentence.words)]))
    depths = compute_depths(sentence.heads) if sentence.heads else np.zeros(len(sentence.words))
    kept_words = [start + int(depths[start:end].argmin()) for start, end in groups]
    group_index = np.cumsum(~is_continuation) - 1
    phrases = map(tuple, np.searchsorted(kept_words, sentence.phrases).tolist())
    return Sentence(
        words=[
            sentence.words[start] + "".join(" " * sentence.spaces[i] + sentence.words[i] for i in range(start + 1, end))
            for start, end in groups
        ],
        word_spans=[(sentence.word_spans[start][0], sentence.word_spans[end - 1][1]) for start, end in groups],
        spaces=[sentence.spaces[start] for start, _ in groups],
        heads=[int(group_index[sentence.heads[index]]) for index in kept_words] if sentence.heads else [],
        phrases=normalize_phrases(phrases, len(groups)) if sentence.phrases else [],
    )


def merge_added_tokens(tokenizer: Tokenizer, sentences: Sequence[Sentence]) -> list[Sentence]:
    """Return the sentences with the words of each token from `add_tokens`, such as "notice period", as one word."""
    added_ids = [token_id for token_id, token in tokenizer.get_added_tokens_decoder().items() if not token.special]
    if not added_ids:
        return list(sentences)
    bounds = [0, *accumulate(len(sentence.words) for sentence in sentences)]
    is_continuation, offset = np.zeros(bounds[-1], dtype=bool), 0
    for words, spaces in _get_word_chunks(sentences):
        _, token_ids, first_words, last_words = _encode_words(tokenizer, words, spaces)
        for index in np.flatnonzero((first_words < last_words) & np.isin(token_ids, added_ids)).tolist():
            is_continuation[offset + first_words[index] + 1 : offset + last_words[index] + 1] = True
        offset += len(words)
    # A token joins two sentences that the parser separated, but not two paragraphs.
    for index in np.flatnonzero(is_continuation[bounds[:-1]]).tolist():
        is_continuation[bounds[index]] = sentences[index].span[0] - sentences[index - 1].span[1] <= 1
    merged = []
    for start, end in pairwise([*np.flatnonzero(~is_continuation[bounds[:-1]]).tolist(), len(sentences)]):
        flags = is_continuation[bounds[start] : bounds[end]]
        merged.append(
            _merge_words(_concatenate_sentences(sentences[start:end]), flags) if flags.any() else sentences[start]
        )
    return merged


def _find_straddled_words(chunk: EncodedChunk) -> list[int]:
    """Return the indices of all words in each whitespace-delimited group in which a token covers two words."""
    is_straddling = chunk.first_words < chunk.last_words
    indices: set[int] = set()
    for start, last in zip(
        chunk.first_words[is_straddling].tolist(), chunk.last_words[is_straddling].tolist(), strict=True
    ):
        if start in indices and last in indices:
            continue
        while start > 0 and start not in indices and not chunk.words[start].startswith(" "):
            start -= 1
        while last + 1 < len(chunk.words) and not chunk.words[last + 1].startswith(" "):
            last += 1
        indices.update(range(start, last + 1))
    return list(indices)


def tokenize_words(
    tokenizer: Tokenizer, sentences: Sequence[Sentence], unknown_id: int, special_ids: Collection[int]
) -> list[list[int]]:
    """Return the token ids of each word: wherever possible, those that `tokenizer` gives for the running text.

    Where one token covers two words (RoBERTa's "cannot"), the words are tokenized separately. A word with no token gets
    `unknown_id`, which also replaces any of `special_ids`.
    """

    def replace_special_ids(token_ids: list[int]) -> list[int]:
        return [unknown_id if token_id in special_ids else token_id for token_id in token_ids]

    def tokenize_chunk(chunk: EncodedChunk) -> list[list[int]]:
        token_ids = replace_special_ids(chunk.token_ids)
        ends = np.bincount(chunk.first_words, minlength=len(chunk.words)).cumsum().tolist()
        chunk_ids = [token_ids[start:end] or [unknown_id] for start, end in pairwise([0, *ends])]
        if indices := _find_straddled_words(chunk):
            words = list({chunk.words[index] for index in indices})
            encodings = tokenizer.encode_batch_fast(list(map(replace_surrogates, words)), add_special_tokens=False)
            encoding_by_word = dict(zip(words, encodings, strict=True))
            for index in indices:
                chunk_ids[index] = replace_special_ids(encoding_by_word[chunk.words[index]].ids) or [unknown_id]
        return chunk_ids

    # Unless an added token can extend over a space, a word between two spaces is encoded once for all its occurrences.
    is_context_free = not any(
        token.rstrip or " " in token.content.strip() for token in tokenizer.get_added_tokens_decoder().values()
    )
    word_token_ids: list[list[int]] = []
    for words, spaces in _get_word_chunks(sentences):
        keys = [
            word if is_context_free and space and next_space else index
            for index, word, space, next_space in zip(count(), words, spaces, [*spaces[1:], False])
        ]
        index_by_key = dict(zip(keys, count()))
        indices = index_by_key.values()
        chunk = _encode_words(tokenizer, [words[index] for index in indices], [spaces[index] for index in indices])
        ids_by_key = dict(zip(index_by_key, tokenize_chunk(chunk), strict=True))
        word_token_ids += map(ids_by_key.__getitem__, keys)
    return word_token_ids


def truncate(
    sentences: Sequence[Sentence], word_token_ids: Sequence[list[int]], max_tokens: int, side: str
) -> tuple[list[Sentence], list[list[int]]]:
    """Cut a document to `max_tokens` from its `side`. The sentence at the cut gets complete trees again."""
    step = 1 if side == "right" else -1
    kept_ids, remaining_tokens = [], max_tokens
    for token_ids in word_token_ids[::step]:
        if remaining_tokens <= 0:
            break
        kept_ids.append(token_ids[::step][:remaining_tokens][::step])
        remaining_tokens -= len(token_ids)
    kept_sentences, remaining_words = [], len(kept_ids)
    for sentence in sentences[::step]:
        if remaining_words <= 0:
            break
        word_count = len(sentence.words)
        span = (0, remaining_words) if side == "right" else (word_count - remaining_words, word_count)
        kept_sentences.append(sentence if word_count <= remaining_words else sentence.slice_words(*span))
        remaining_words -= word_count
    return kept_sentences[::step], kept_ids[::step]


def build_token_fields(
    sentences: Sequence[Sentence], word_token_ids: Sequence[list[int]], special_token_ids: tuple[int, int]
) -> dict[str, np.ndarray]:
    """Return the model's inputs for one document, between the opening and the closing one of `special_token_ids`.

    Each token repeats its word's values. The two special tokens have zeros, and so has a missing tree.
    """
    forms = [word.lower() for sentence in sentences for word in sentence.words]
    form_ids = dict(zip(dict.fromkeys(forms), count(1)))
    table = np.zeros((len(TREE_FIELDS), len(forms) + 2), dtype=np.int32)
    word_index, sentence_index, word_forms, dependency_heads, phrase_depths = table[:, 1:-1]
    word_index[:] = np.arange(1, len(forms) + 1)
    sentence_index[:] = np.arange(1, len(sentences) + 1).repeat([len(sentence.words) for sentence in sentences])
    word_forms[:] = list(map(form_ids.__getitem__, forms))
    if any(sentence.heads for sentence in sentences):
        dependency_heads[:] = [head + 1 for each in sentences for head in each.heads or [-1] * len(each.words)]
    if any(sentence.phrases for sentence in sentences):
        phrase_depths[:] = [depth for sentence in sentences for depth in sentence.compute_phrase_depths()]
    table = table.repeat([1, *map(len, word_token_ids), 1], axis=1)
    opening_id, closing_id = special_token_ids
    input_ids = np.array([opening_id, *chain.from_iterable(word_token_ids), closing_id], dtype=np.int32)
    tree_fields = dict(zip(TREE_FIELDS, table, strict=True))
    return {"input_ids": input_ids, "attention_mask": np.ones_like(input_ids), **tree_fields}
