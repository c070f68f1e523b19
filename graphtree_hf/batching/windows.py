"""Cut documents into encoder windows of whole sentences, and group the windows into encoder calls."""

from typing import NamedTuple

import numpy as np

from ..size_batches import batch_by_length
from .device_limits import DeviceLimits
from .layout import Layout
from .segments import Indices, PlanIndices, enumerate_segments, pack_into_bins


class EncoderCall(NamedTuple):
    input_ids: PlanIndices
    """`[window_count, length]`."""
    attention_mask: PlanIndices | None
    """`None` if no window is padded."""
    state_index: PlanIndices
    """`[token_count]`, the row of the flattened encoder output that represents each token."""
    word_index: PlanIndices
    """`[token_count]`, the word of each token."""
    recompute: bool
    """Whether the backward pass recomputes this call's activations."""


class WindowPlan(NamedTuple):
    calls: list[EncoderCall]
    token_counts: PlanIndices
    """`[word_count]`, the number of tokens in each word."""


def find_window_starts(layout: Layout, capacity: int, sentence_windows: bool) -> Indices:
    """Return the first token of each window. A window takes sentences until the next would not fit.

    Only a sentence longer than `capacity` is split. A document's windows do not depend on the rest of its batch.
    """
    sentence_index = layout.words.sentence_index[layout.word_index]
    starts = np.flatnonzero(enumerate_segments(np.bincount(sentence_index)) % capacity == 0)
    if sentence_windows:
        return starts
    document_index = layout.document_index[sentence_index[starts]]
    return starts[pack_into_bins(np.append(starts, len(sentence_index)), document_index, capacity)]


def plan_windows(
    layout: Layout, limits: DeviceLimits, window_size: int, sentence_windows: bool, use_first_state: bool
) -> WindowPlan:
    """Plan the encoder calls of a batch.

    Args:
        window_size: The maximum length of a window, its two special tokens included.
        sentence_windows: Give each sentence its own window.
        use_first_state: Represent each token by the state of its window's opening special token.
    """
    starts = find_window_starts(layout, window_size - 2, sentence_windows)
    lengths = np.diff(starts, append=len(layout.token_ids))
    document_index = layout.document_index[layout.words.sentence_index[layout.word_index[starts]]]
    special_token_ids = layout.special_token_ids[document_index]

    calls, token_count = [], 0
    for windows in batch_by_length(lengths, limits.max_call_tokens, limits.max_padding_tokens):
        length, column = lengths[windows, None], np.arange(lengths[windows[0]] + 2)
        token_index = starts[windows, None] + column - 1
        is_token = (column > 0) & (column <= length)
        input_ids = np.where(is_token, layout.token_ids.take(token_index, mode="clip"), special_token_ids[windows, 1:])
        input_ids[:, 0] = special_token_ids[windows, 0]
        rows = np.flatnonzero(is_token)
        token_count += len(rows)
        calls.append(
            EncoderCall(
                input_ids=input_ids,
                attention_mask=(column <= length + 1).astype(np.int64) if length[0, 0] > length[-1, 0] else None,
                state_index=rows - rows % len(column) if use_first_state else rows,
                word_index=layout.word_index[token_index[is_token]],
                recompute=token_count > limits.max_stored_tokens,
            )
        )
    return WindowPlan(calls, np.bincount(layout.word_index))


def pad_encoder_calls(plan: WindowPlan, call_count: int, stored_call_count: int) -> WindowPlan:
    """Append calls that represent no token until there are `call_count`, and recompute all after the stored ones."""
    no_tokens = np.zeros(0, dtype=np.int64)
    padding = EncoderCall(plan.calls[0].input_ids[:1, :3], None, no_tokens, no_tokens, recompute=False)
    calls = plan.calls + [padding] * (call_count - len(plan.calls))
    calls = [call._replace(recompute=index >= stored_call_count) for index, call in enumerate(calls)]
    return plan._replace(calls=calls)
