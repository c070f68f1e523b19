"""A linear classifier over TF-IDF features of hashed token n-grams."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import align_module_device
from numpy.typing import ArrayLike
from torch import Tensor, nn
from transformers import initialization as init

from ..batching.ngrams import NgramCounts, count_ngrams, hash_ngrams
from .devices import copy_indices_to_device
from .scatter import scatter_sum


class NgramHead(nn.Module):
    """`logits = x @ weight + bias`, where `x` is `(1 + log(count)) * idf` over the known n-grams, at unit length.

    All tensors are buffers: a convex solver fits them, and no gradient does.
    """

    buckets: Tensor
    """`[feature_count]`, the hash bucket of each known n-gram, in ascending order."""
    idf: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, feature_count: int, label_count: int) -> None:
        super().__init__()
        self.register_buffer("buckets", torch.zeros(feature_count, dtype=torch.int32))
        self.register_buffer("idf", torch.zeros(feature_count))
        self.register_buffer("weight", torch.zeros(feature_count, label_count))
        self.register_buffer("bias", torch.zeros(label_count))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Build a float32 head on the CPU from the `state_dict` of another."""
        head = cls(*tensors["weight"].shape)
        head.load_state_dict(tensors)
        return head

    def load_offloaded(self) -> Self:
        """Return this head or, if its buffers are offloaded, a loaded copy. Hooks load them for `forward` only."""
        if not self.weight.is_meta:
            return self
        with align_module_device(self):
            return self.from_tensors(dict(self.named_buffers())).to(self.weight.device)

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            init.zeros_(buffer)

    def compute_features(self, ngrams: NgramCounts) -> tuple[Tensor, Tensor]:
        """Return the feature index and the feature value of each of `ngrams`. An unknown n-gram has the value 0."""
        buckets = ngrams.buckets.to(self.buckets.dtype)
        feature_index = torch.searchsorted(self.buckets, buckets).clamp_(max=len(self.buckets) - 1)
        values = (1 + ngrams.counts.float().log()) * self.idf[feature_index] * (self.buckets[feature_index] == buckets)
        norms = scatter_sum(values.square(), ngrams.document_index, len(ngrams.document_starts)).sqrt()
        return feature_index, values / norms.clamp(min=1e-12)[ngrams.document_index]

    def sum_weights(self, feature_index: Tensor, values: Tensor, group_starts: Tensor) -> Tensor:
        """Return `Σ values * weight[feature_index]` for each group of consecutive entries, in float32."""
        values = values.to(self.weight.dtype)
        return F.embedding_bag(feature_index, self.weight, group_starts, mode="sum", per_sample_weights=values).float()

    def forward(self, ngrams: NgramCounts) -> Tensor:
        """Return `[document_count, label_count]` logits."""
        return self.sum_weights(*self.compute_features(ngrams), ngrams.document_starts) + self.bias

    def compute_token_shares(self, token_ids: ArrayLike) -> tuple[Tensor, Tensor]:
        """Return the `[token_count, 3]` feature indices and values of each token's 1-gram and two 2-grams.

        The occurrences of an n-gram in the document share its value equally, and so do the two tokens of a 2-gram.
        """
        ngrams, token_count = count_ngrams([token_ids]), np.size(token_ids)
        occurrences = np.searchsorted(ngrams.buckets, hash_ngrams(token_ids))
        unigrams, bigrams, padding = occurrences[:token_count], occurrences[token_count:], [len(ngrams.buckets)]
        columns = [unigrams, np.append(padding, bigrams)[:token_count], np.append(bigrams, padding)[:token_count]]
        ngrams, entries = copy_indices_to_device((ngrams, np.stack(columns, 1)), self.weight.device)
        feature_index, values = self.compute_features(ngrams)
        shares = F.pad(values / ngrams.counts, (0, 1))[entries] * values.new_tensor([1, 0.5, 0.5])
        return F.pad(feature_index, (0, 1))[entries], shares

    def compute_contributions(self, token_ids: ArrayLike, group_starts: ArrayLike) -> Tensor:
        """Split the logits of one document, less `bias`, among groups of consecutive tokens.

        Args:
            group_starts: `[group_count]`, the index of each group's first token, in ascending order from 0.

        Returns:
            `[group_count, label_count]`.
        """
        feature_index, shares = self.compute_token_shares(token_ids)
        starts = copy_indices_to_device(3 * np.asarray(group_starts, dtype=np.int64), self.weight.device)
        return self.sum_weights(feature_index.flatten(), shares.flatten(), starts)
