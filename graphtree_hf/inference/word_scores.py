"""Split a sentence's scores over its words. The arrays are copies on the host, so they outlive the model."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..batching.segments import Indices
from ..nn.ngram_head import NgramHead
from ..parsing import Sentence
from .token_ranges import PassageTokenRanges, WordTokenRanges

LAYER_NORM_EPSILON = 1e-5


class NgramTerms:
    """The n-gram head's terms in one document's logits, which are multiplied out only for the requested ranges."""

    def __init__(
        self, head: NgramHead, scale: float, token_ids: Indices, ranges: WordTokenRanges | PassageTokenRanges
    ) -> None:
        feature_index, shares = head.compute_token_shares(token_ids)
        used_features, row_index = feature_index.unique(return_inverse=True)
        self.weights = head.weight[used_features].float().cpu().numpy()
        self.row_index, self.shares = row_index.cpu().numpy(), scale * shares.float().cpu().numpy()
        self.ranges = ranges

    def sum_ranges(self, bounds: Indices) -> np.ndarray:
        """Return the `[len(bounds) - 1, label_count]` terms of the tokens between consecutive `bounds`."""
        tokens, row_starts = slice(bounds[0], bounds[-1]), self.shares.shape[1] * (bounds - bounds[0])
        entries = self.shares[tokens].ravel(), self.row_index[tokens].ravel(), row_starts
        return csr_array(entries, shape=(len(bounds) - 1, len(self.weights))) @ self.weights


@dataclass(frozen=True)
class NetworkTerms:
    """The network's terms in one document's logits, for the sentences that it read."""

    scores: np.ndarray
    """`[sentence_count, label_count]`."""
    pooling_weights: np.ndarray
    """`[sentence_count, label_count or 1]`, the weight of each sentence's state in the input of the output layer."""
    first_words: Indices
    """`[sentence_count + 1]`."""
    word_states: np.ndarray
    """`[word_count, hidden_size]`."""
    output_weights: np.ndarray
    """`[hidden_size, label_count]`, the linear map from a state to the logits."""

    def split_sentence(self, index: int) -> np.ndarray:
        """Return `[word_count, label_count]` terms that sum to `scores[index]`.

        A sentence's state is mainly the normalized mean of its words' states. Each word gets an equal share of the
        score, plus the effect on the logits of its own deviation from that mean. The deviations sum to zero.
        """
        states = self.word_states[slice(*self.first_words[index : index + 2])]
        states = states - states.mean(1, keepdims=True)
        mean_state = states.mean(0)
        deviations = (states - mean_state) / np.sqrt(mean_state.var() + LAYER_NORM_EPSILON)
        return (self.scores[index] + self.pooling_weights[index] * (deviations @ self.output_weights)) / len(states)


@dataclass(frozen=True)
class WordScorer:
    """The `compute_word_scores` of a `SentenceTable`."""

    network: NetworkTerms
    network_index: Indices
    """For each sentence of the table, its index in `network`, or -1 if it was skipped."""
    ngrams: NgramTerms | None

    def __call__(self, index: int, parse: Sentence) -> np.ndarray:
        scores = np.zeros((len(parse.words), self.network.scores.shape[1]), dtype=np.float32)
        if self.network_index[index] >= 0:
            scores += self.network.split_sentence(self.network_index[index])
        if self.ngrams:
            scores += self.ngrams.sum_ranges(self.ngrams.ranges.find_word_bounds(index, parse))
        return scores
