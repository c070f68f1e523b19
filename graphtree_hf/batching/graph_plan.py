"""Plan everything that follows the encoder: chunks of trees, and the graph of documents, sentences and word forms."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .device_limits import DeviceLimits
from .layout import Layout, Words
from .segments import PlanIndices, find_segment_starts
from .tree_schedule import FOREST_BUILDERS, Schedule


class Chunk(NamedTuple):
    """Consecutive sentences whose trees are computed together."""

    word_span: slice
    sentence_count: int
    sentence_index: PlanIndices
    """`[chunk_word_count]`, counted from the chunk's first sentence."""
    schedules: list[Schedule]
    """One for all kinds of tree, one for each kind, or none for a model without trees."""
    recompute: bool
    """Whether the backward pass recomputes this chunk's activations."""


class WordGraph(NamedTuple):
    """One node for each lower-case word form of a document, linked to the sentences that contain it."""

    form_count: int
    form_index: PlanIndices
    """`[word_count]`."""
    edge_forms: PlanIndices
    edge_sentences: PlanIndices


class GraphPlan(NamedTuple):
    document_count: int
    document_index: PlanIndices
    """`[sentence_count]`, the document of each sentence."""
    sentence_index: PlanIndices
    """`[word_count]`, the sentence of each word."""
    chunks: list[Chunk]
    word_graph: WordGraph


def split_into_chunks(
    words: Words, tree_kinds: Sequence[str], limits: DeviceLimits, round_shapes: bool
) -> Iterator[Chunk]:
    """Yield chunks of whole sentences with about `limits.max_call_tokens` words."""
    sentence_starts = find_segment_starts(words.sentence_index)
    chunk_starts = sentence_starts[find_segment_starts(sentence_starts // limits.max_call_tokens)]
    for start, end in pairwise([*chunk_starts.tolist(), len(words)]):
        chunk_words = words[start:end]
        forests = [FOREST_BUILDERS[kind](chunk_words) for kind in tree_kinds]
        groups = [forests] if forests and limits.merge_tree_kinds else [[forest] for forest in forests]
        yield Chunk(
            word_span=slice(start, end),
            sentence_count=int(chunk_words.sentence_index[-1]) + 1,
            sentence_index=chunk_words.sentence_index,
            schedules=[Schedule.from_forests(group, limits.min_tile_size, round_shapes) for group in groups],
            recompute=end > limits.max_stored_tokens,
        )


def build_word_graph(words: Words) -> WordGraph:
    form_ids, form_index = np.unique(words.form_id, return_inverse=True)
    sentence_count = int(words.sentence_index[-1]) + 1
    pairs = np.sort(form_index * sentence_count + words.sentence_index)
    edge_forms, edge_sentences = np.divmod(pairs[find_segment_starts(pairs)], sentence_count)
    return WordGraph(len(form_ids), form_index, edge_forms, edge_sentences)


def plan_graph(layout: Layout, limits: DeviceLimits, tree_kinds: Sequence[str], round_shapes: bool) -> GraphPlan:
    """Plan all passes of a batch. Selection masks this plan, so the host never waits for its result."""
    return GraphPlan(
        document_count=layout.document_count,
        document_index=layout.document_index,
        sentence_index=layout.words.sentence_index,
        chunks=list(split_into_chunks(layout.words, tree_kinds, limits, round_shapes)),
        word_graph=build_word_graph(layout.words),
    )
