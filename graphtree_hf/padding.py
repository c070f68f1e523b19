"""Pad encoded documents into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .field_names import ENCODED_FIELDS


def pad_sequences(sequences: Sequence[Any], width: int, value: int, pad_left: bool) -> np.ndarray:
    table = np.full((len(sequences), width), value, dtype=np.int64)
    for row, sequence in zip(table, sequences, strict=True):
        if len(sequence) > width:
            raise ValueError(f"A document has {len(sequence)} tokens, over max_length={width}. Pass truncation=True.")
        row[slice(width - len(sequence), width) if pad_left else slice(len(sequence))] = np.asarray(sequence)
    return table


def pad_fields(
    columns: Mapping[str, Any], pad_token_id: int, width: int | None = None, multiple: int = 1, pad_left: bool = False
) -> dict[str, Any]:
    """Return the padded `ENCODED_FIELDS` among `columns`: int64 arrays, and a tensor for `word_vectors`.

    Args:
        width: The padded length. By default each field is padded to its longest row.
        multiple: The padded length is rounded up to a multiple of this.
    """
    padded: dict[str, Any] = {}
    for name in (name for name in ENCODED_FIELDS if name in columns):
        if name == "word_vectors":
            vectors = [torch.as_tensor(values) for values in columns[name]]
            padded[name] = torch.nn.utils.rnn.pad_sequence(vectors, batch_first=True)
        else:
            length = width or max(map(len, columns[name]))
            value = pad_token_id if name == "input_ids" else 0
            padded[name] = pad_sequences(columns[name], length + -length % multiple, value, pad_left)
    return padded
