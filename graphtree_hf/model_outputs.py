"""The outputs of the Graph-Tree models."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers.utils import ModelOutput

from .batching.layout import Layout
from .batching.segments import Indices, find_padded_rows
from .nn.devices import copy_indices_to_device
from .nn.fusion import FusionOutput


class SentenceOutput(NamedTuple):
    """Values for each sentence. Each field starts with `[batch, max_sentence_count]` and is zero in padding."""

    mask: Tensor
    kept: Tensor
    """Whether the selector selected the sentence."""
    attention: Tensor
    """A selected sentence's share of its document's attention."""
    scores: Tensor
    """`[batch, max_sentence_count, num_labels]`, Eq. 10's scores before the softmax."""
    contributions: Tensor | None = None
    """`[batch, max_sentence_count, num_labels]`, from a classifier only: the sentence's term in the network's part of
    each logit. These, the n-gram head's terms and `base_scores` sum to the logits."""


@dataclass
class GraphTreeModelOutput(ModelOutput):
    """
    Args:
        last_hidden_state: `[batch, max_sentence_count, hidden_size]` sentence vectors. Padding rows hold the mean of
            the document's sentences, so pooling over that dimension does not depend on the rest of the batch.
        pooler_output: `[batch, hidden_size]` document vectors, specific to the task that the model was trained on.
        selector_logits: `[batch, num_labels]`, the mean sentence scores plus a bias, for the auxiliary loss.
        sentences: With `output_sentences=True`.
        mean_word_vector: `[batch, encoder_size]`, the mean of the encoder's word vectors: a general-purpose vector.
    """

    last_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    selector_logits: Tensor | None = None
    sentences: SentenceOutput | None = None
    mean_word_vector: Tensor | None = None


@dataclass
class GraphTreeClassifierOutput(ModelOutput):
    """
    Args:
        loss: With `labels`: the network's task loss plus the weighted auxiliary loss.
        logits: `[batch, num_labels]`. In training mode the network's alone; in evaluation mode the calibrated sum of
            the network's and the n-gram head's.
        sentences: With `output_sentences=True`.
        base_scores: With `output_sentences=True`: `[batch, num_labels]`, the biases in the logits.
        word_states: With `output_sentences=True`: `[batch, max_word_count, hidden_size]`, the inputs of the trees.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    sentences: SentenceOutput | None = None
    base_scores: Tensor | None = None
    word_states: Tensor | None = None


def pad_by_document(values: Tensor, document_index: Indices) -> Tensor:
    """Reshape flat `[item_count, ...]` values to `[document_count, max_item_count, ...]`, with zeros as padding."""
    counts = np.bincount(document_index)
    rows = copy_indices_to_device(find_padded_rows(document_index, counts.max()), values.device)
    padded = values.new_zeros(len(counts) * counts.max(), *values.shape[1:]).index_copy(0, rows, values)
    return padded.unflatten(0, (len(counts), -1))


def build_sentence_output(fused: FusionOutput, layout: Layout, *extra_fields: Tensor) -> SentenceOutput:
    fields = torch.ones_like(fused.is_selected), fused.is_selected, fused.attention, fused.scores, *extra_fields
    return SentenceOutput(*(pad_by_document(field, layout.document_index) for field in fields))
