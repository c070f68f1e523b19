"""Label-wise scores of sentences, and the selection of the confident ones (Eq. 9-11)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .scatter import scatter_max, scatter_mean


class SentenceSelector(nn.Module):
    def __init__(self, label_count: int, hidden_size: int) -> None:
        super().__init__()
        self.label_vectors = nn.Parameter(torch.empty(label_count, hidden_size))
        self.bias = nn.Parameter(torch.empty(label_count))

    def reset_parameters(self) -> None:
        init.normal_(self.label_vectors, std=self.label_vectors.shape[1] ** -0.5)
        init.zeros_(self.bias)

    def forward(
        self, sentence_states: Tensor, document_index: Tensor, document_count: int, threshold: float, multi_label: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Score each sentence as `LayerNorm(h_s) · label_vector` (Eq. 10 before its softmax) and select (Eq. 11).

        Args:
            sentence_states: `[sentence_count, hidden_size]`.
            document_index: `[sentence_count]`, the document of each sentence.
            threshold: τ. 0 selects every sentence.

        Returns:
            `[sentence_count, label_count]` scores, `[document_count, label_count]` logits for the auxiliary loss, and
            the `[sentence_count]` selection mask.
        """
        scores = F.linear(F.layer_norm(sentence_states, sentence_states.shape[-1:]), self.label_vectors)
        logits = scatter_mean(scores, document_index, document_count) + self.bias
        if threshold == 0:
            return scores, logits, torch.ones_like(document_index, dtype=torch.bool)
        return scores, logits, self.select_sentences(scores, document_index, document_count, threshold, multi_label)

    @torch.no_grad()
    def select_sentences(
        self, scores: Tensor, document_index: Tensor, document_count: int, threshold: float, multi_label: bool
    ) -> Tensor:
        """Return whether each sentence's confidence reaches `threshold` or the mean confidence of its document."""
        if multi_label:
            # Rare labels have small probabilities, so confidence is relative to the document's mean.
            probability = (scores.float() + self.bias).amax(-1).sigmoid().clamp(min=1e-30)
            confidence = probability / scatter_mean(probability, document_index, document_count)[document_index]
        else:
            chance = 1 / scores.shape[1]
            confidence = (scores.float().softmax(-1).amax(-1) - chance) / (1 - chance)
        # Rounding can put the mean of equal confidences above all of them; the maximum always selects a sentence.
        effective_threshold = torch.minimum(
            scatter_mean(confidence, document_index, document_count),
            scatter_max(confidence, document_index, document_count),
        ).clamp(max=threshold)
        # The bias is zero until the selector's first update, and until then its scores carry no information.
        return (confidence >= effective_threshold[document_index]) | ~self.bias.any()
