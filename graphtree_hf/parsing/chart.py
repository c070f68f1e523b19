"""Span scores from a benepar `ChartParser`, and the best tree under them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from benepar.parse_chart import ChartParser
from benepar.ptb_unescape import guess_space_after, ptb_unescape
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from ..size_batches import batch_by_length

MAX_WORD_CHARACTERS = 24
MAX_BATCH_WORDS = 600
MAX_BATCH_PADDING = 80

LabelledSpan = tuple[int, int, int]


def normalize_word(word: str) -> str:
    """Return a word as benepar expects it: printable, with plain quotes and brackets, at most 24 characters."""
    if len(word) > MAX_WORD_CHARACTERS:
        word = word[: MAX_WORD_CHARACTERS // 2] + word[-MAX_WORD_CHARACTERS // 2 :]
    if word.isalnum():
        return word
    printable = "".join(c for c in word if c.isprintable() and not c.isspace() and c != "\ufffd")
    return ptb_unescape([printable or "?"])[0]


def encode_word_forms(parser: ChartParser, sentences: Sequence[Sequence[str]]) -> tuple[Tensor, list[Tensor]]:
    """Run the character LSTM once for each distinct word.

    Returns:
        `[form_count, width]` vectors, and for each sentence the rows of its start symbol, words and stop symbol.
    """
    retokenizer, lstm = parser.retokenizer, parser.char_encoder
    row_by_form = {retokenizer.CHAR_START_SENTENCE * 3: 0, retokenizer.CHAR_STOP_SENTENCE * 3: 1}
    rows = [
        torch.tensor([0, *(row_by_form.setdefault(word, len(row_by_form)) for word in words), 1]) for words in sentences
    ]
    lengths = [len(form) + 2 for form in row_by_form]
    characters = np.zeros((len(row_by_form), max(lengths)), dtype=np.int64)
    for form, row in row_by_form.items():
        delimited = retokenizer.CHAR_START_WORD + form + retokenizer.CHAR_STOP_WORD
        characters[row, : len(delimited)] = [parser.char_vocab.get(c, retokenizer.CHAR_ID_UNK) for c in delimited]
    packed = pack_padded_sequence(torch.from_numpy(characters), lengths, batch_first=True, enforce_sorted=False)
    form_mask = torch.ones(1, len(row_by_form), dtype=torch.bool, device=parser.device)
    return lstm(packed.to(parser.device), form_mask)[0], rows


def encode_sentences(parser: ChartParser, forms: Tensor, rows: Sequence[Tensor]) -> Tensor:
    """`[sentence_count, word_count + 2, d_model]` states of a character model, from `encode_word_forms`."""
    padded = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-1).to(forms.device)
    words = parser.morpho_emb_dropout(torch.nn.functional.embedding(padded.clamp(min=0), forms))
    states = parser.encoder(parser.add_timing(words), padded >= 0)
    return torch.cat([states[..., 0::2], states[..., 1::2]], -1)


def compute_label_scores(parser: ChartParser, states: Tensor) -> Tensor:
    """`[sentence_count, span_count, label_count - 1]` scores relative to the empty label, in `triu_indices` order.

    These are `ChartParser.forward`'s scores. A span's features are a difference of two fenceposts, so the first
    linear layer runs on the fenceposts and not on every pair of them.
    """
    half = parser.d_model // 2
    first_layer, other_layers = parser.f_label[0], parser.f_label[1:]
    fenceposts = torch.cat([states[:, :-1, :half], states[:, 1:, half:]], -1) @ first_layer.weight.T
    starts, ends = torch.triu_indices(fenceposts.shape[1], fenceposts.shape[1], 1, device=states.device)
    return other_layers((fenceposts + first_layer.bias).index_select(1, ends) - fenceposts.index_select(1, starts))


def _fit_to_encoder(tokenizer: Any, words: Sequence[str]) -> list[str]:
    """Give each word a token, and shorten words until the sentence fits the encoder. benepar raises otherwise."""
    shortened = list(words)
    for max_characters in (12, 6, 3, 1):
        counts = [len(ids) for ids in tokenizer(shortened, add_special_tokens=False)["input_ids"]]
        shortened = [word if count else "?" for word, count in zip(shortened, counts, strict=True)]
        if sum(counts) + len(shortened) + 3 <= min(tokenizer.model_max_length, 512):
            return shortened
        shortened = [
            word[:max_characters] if count > 2 else word for word, count in zip(shortened, counts, strict=True)
        ]
    return [word if word.isascii() else "?" for word in shortened]


def _compute_subword_label_scores(parser: ChartParser, sentences: Sequence[Sequence[str]]) -> Tensor:
    shortened = [_fit_to_encoder(parser.retokenizer.tokenizer, words) for words in sentences]
    encoded = [parser.retokenizer(words, guess_space_after(words)) for words in shortened]
    scores, _ = parser(parser.pad_encoded(encoded))
    firsts, lasts = torch.triu_indices(scores.shape[1], scores.shape[1], device=scores.device)
    return scores[:, firsts, lasts, 1:]


def decode_trees(scores: Tensor, lengths: Sequence[int], force_root: bool) -> list[list[LabelledSpan]]:
    """Max-plus CKY over `compute_label_scores`: each sentence's `(start, end, label)` spans, in preorder."""
    sentence_count, word_count = len(lengths), max(lengths)
    values, indices = (part.cpu().numpy() for part in scores.float().max(-1))
    firsts, lasts = np.triu_indices(word_count)
    # Charts are indexed [width - 1, first word, sentence]; `by_last` holds the same totals by last word.
    gains = np.zeros((word_count, word_count, sentence_count), dtype=np.float32)
    labels = np.zeros_like(gains, dtype=np.int32)
    gains[lasts - firsts, firsts], labels[lasts - firsts, firsts] = values.T, indices.T + 1
    is_labelled = gains > 0
    is_labelled[np.array(lengths) - 1, 0, np.arange(sentence_count)] |= force_root
    labels *= is_labelled
    by_first = np.maximum(gains, 0)
    by_last = by_first.copy()
    for row in range(1, word_count):
        splits = by_first[:row, : word_count - row] + by_last[row - 1 :: -1, row:]
        by_first[row, : word_count - row] += splits.max(0)
        by_last[row, row:] = by_first[row, : word_count - row]

    # Backtrack through all the trees together, one level in each iteration.
    sentence, first, width = np.arange(sentence_count), np.zeros(sentence_count, dtype=int), np.array(lengths) - 1
    level_spans = []
    while len(sentence):
        level_spans.append(np.stack([sentence, first, first + width + 1, labels[width, first, sentence]], 1))
        sentence, first, width = sentence[width > 0], first[width > 0], width[width > 0]
        left = np.arange(width.max(initial=1))[:, None]
        totals = by_first[left, first, sentence] + by_last[width - 1 - left, first + width, sentence]
        left = np.where(left < width, totals, -np.inf).argmax(0)
        sentence, first = np.tile(sentence, 2), np.concatenate([first, first + left + 1])
        width = np.concatenate([left, width - 1 - left])
    spans = np.concatenate(level_spans)
    spans = spans[spans[:, 3] > 0]
    trees: list[list[LabelledSpan]] = [[] for _ in lengths]
    for index, start, end, label in spans[np.lexsort((-spans[:, 2], spans[:, 1]))].tolist():
        trees[index].append((start, end, label))
    return trees


@torch.inference_mode()
def parse_sentences(parser: ChartParser, sentences: Sequence[Sequence[str]]) -> list[list[LabelledSpan]]:
    """Return the best tree of each sentence, whose words come from `normalize_word`."""
    trees: list[list[LabelledSpan]] = [[] for _ in sentences]
    is_character_model = parser.char_encoder is not None and parser.encoder is not None
    if is_character_model:
        forms, rows = encode_word_forms(parser, sentences)
    for batch in batch_by_length([len(words) for words in sentences], MAX_BATCH_WORDS, MAX_BATCH_PADDING):
        if is_character_model:
            scores = compute_label_scores(parser, encode_sentences(parser, forms, [rows[index] for index in batch]))
        else:
            scores = _compute_subword_label_scores(parser, [sentences[index] for index in batch])
        lengths = [len(sentences[index]) for index in batch]
        for index, tree in zip(
            batch, decode_trees(scores, lengths, parser.decoder.force_root_constituent), strict=True
        ):
            trees[index] = tree
    return trees
