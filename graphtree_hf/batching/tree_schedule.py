"""Order the nodes of many trees into levels that can each be computed at once.

A node's rows (Eq. 1) are words and the states of its child nodes. Every word is one row of one node, and every node
but a root is one row of its parent. With nodes grouped by depth, a level therefore reads only words and the level
below it. Within a level, nodes are packed into tiles of equal size, so that one masked attention call serves them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .layout import Words
from .segments import Indices, PlanIndices, enumerate_segments, find_segment_starts, pack_into_bins


class Forest(NamedTuple):
    """One kind of tree over some sentences. Nodes are sorted by depth, so the roots come first, in sentence order."""

    depth: Indices
    parent: Indices
    """Unused for a root."""
    node_index: Indices
    """`[word_count]`, the node that has each word as a row."""


def build_dependency_forest(words: Words) -> Forest:
    """A node is a head word with its dependents. A root is a node even when it has none."""
    position, sentence_index = np.arange(len(words)), words.sentence_index
    head = find_segment_starts(sentence_index)[sentence_index] + words.head - 1
    is_root = head == position
    is_valid = head.max() < len(words) and np.array_equal(sentence_index[head], sentence_index) and words.head.min() > 0
    depth, ancestor = (~is_root).astype(np.int64), head
    for _ in range(int(np.bincount(sentence_index).max()).bit_length() if is_valid else 0):
        depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
    if not is_valid or not is_root[ancestor].all() or is_root.sum() != sentence_index[-1] + 1:
        raise ValueError(
            "dependency_heads does not hold one tree for each sentence. Encode the text again, with a processor that "
            'has a spacy_model, or build the model with sentence_pooling="mean".'
        )
    is_node = np.bincount(head, minlength=len(words)) > 0
    nodes = np.flatnonzero(is_node)
    nodes = nodes[np.argsort(depth[nodes], kind="stable")]
    node_index = np.zeros_like(position)
    node_index[nodes] = np.arange(len(nodes))
    return Forest(depth[nodes], node_index[head[nodes]], node_index[np.where(is_node, position, head)])


def build_constituency_forest(words: Words) -> Forest:
    """A node is a phrase. One opens at a word for each increase in depth from the word's left to its right."""
    position = np.arange(len(words))
    left_depth = np.append(0, words.phrase_depth[:-1])
    right_depth = np.where(left_depth == 0, np.maximum(words.phrase_depth, 1), words.phrase_depth)
    if not np.array_equal(np.flatnonzero(left_depth == 0), find_segment_starts(words.sentence_index)):
        raise ValueError("phrase_depths does not hold one tree for each sentence. Encode the text again.")
    opened_counts = np.maximum(right_depth - left_depth, 0)
    first_word = np.repeat(position, opened_counts)
    # The keys order the nodes by depth, then by first word.
    keys = np.sort((left_depth[first_word] + enumerate_segments(opened_counts)) * len(words) + first_word)

    def find_enclosing_nodes(query_keys: Indices) -> Indices:
        return np.searchsorted(keys, query_keys, side="right") - 1

    word_keys = (np.maximum(left_depth, right_depth) - 1) * len(words) + position
    return Forest(keys // len(words), find_enclosing_nodes(keys - len(words)), find_enclosing_nodes(word_keys))


FOREST_BUILDERS = {"dependency": build_dependency_forest, "constituency": build_constituency_forest}


class Schedule(NamedTuple):
    """Levels, deepest first. A level's rows are `[kind_count, tile_count, tile_size]`, flattened.

    The rows of one node are in one tile.
    """

    tile_size: int
    row_counts: list[int]
    """For each level, and then for the output, which has one row for each kind and sentence."""
    word_rows: PlanIndices
    """`[kind_count * word_count]`, each word's row, counted through all levels with a padding row after each."""
    parent_rows: PlanIndices
    """For each row of each level, the row of its node in the level above. Padding points at the padding row."""

    @classmethod
    def from_forests(cls, forests: Sequence[Forest], min_tile_size: int, round_shapes: bool) -> "Schedule":
        """Schedule the forests together, each level padded to its largest kind.

        Args:
            round_shapes: Round each level's tile count up to one of few values.
        """
        kind_count, level_count = len(forests), max(int(forest.depth[-1]) for forest in forests) + 1
        sentence_count = int(np.searchsorted(forests[0].depth, 1))
        row_nodes = [np.append(forest.node_index, forest.parent[sentence_count:]) for forest in forests]
        node_sizes = [np.bincount(nodes) for nodes in row_nodes]
        max_node_size = max(int(sizes.max()) for sizes in node_sizes)
        tile_size = max(min_tile_size, max_node_size + -max_node_size % 16)
        node_offsets = [
            _compute_node_offsets(sizes, forest.depth, tile_size)
            for sizes, forest in zip(node_sizes, forests, strict=True)
        ]

        tile_counts = np.zeros(level_count, dtype=np.int64)
        for forest, offsets in zip(forests, node_offsets, strict=True):
            required = offsets[np.bincount(forest.depth).cumsum() - 1] // tile_size + 1
            tile_counts[: len(required)] = np.maximum(tile_counts[: len(required)], required)
        if round_shapes:
            tile_counts += -tile_counts % 2 ** np.maximum(np.log2(tile_counts).astype(int) - 2, 0)
        row_counts = kind_count * tile_counts * tile_size
        level_offsets = row_counts.sum() - row_counts.cumsum()

        word_rows, output_row_count = [], kind_count * sentence_count
        parent_rows = np.repeat(np.append(output_row_count, row_counts[:-1])[::-1], row_counts[::-1])
        for kind, forest in enumerate(forests):
            nodes, sizes, word_count = row_nodes[kind], node_sizes[kind], len(forest.node_index)
            rows, level = np.empty_like(nodes), forest.depth[nodes]
            first_rows = node_offsets[kind] + kind * tile_size * tile_counts[forest.depth]
            rows[np.argsort(nodes)] = np.repeat(first_rows, sizes) + enumerate_segments(sizes)
            node_rows = np.append(kind * sentence_count + np.arange(sentence_count), rows[word_count:])
            rows += level_offsets[level]
            parent_rows[rows] = node_rows[nodes]
            word_rows.append((rows + level_count - 1 - level)[:word_count])  # Each deeper level has a padding row.
        return cls(tile_size, [*row_counts[::-1].tolist(), output_row_count], np.concatenate(word_rows), parent_rows)


def _compute_node_offsets(sizes: Indices, depth: Indices, tile_size: int) -> Indices:
    """Return each node's first row among the tiles of its level."""
    boundaries = np.append(0, sizes.cumsum())
    first_nodes = pack_into_bins(boundaries, depth, tile_size)
    shifts = enumerate_segments(np.bincount(depth[first_nodes])) * tile_size - boundaries[first_nodes]
    return boundaries[:-1] + np.repeat(shifts, np.diff(first_nodes, append=len(sizes)))
