"""Pool the selected sentences separately for each label."""

from torch import Tensor, nn

from .scatter import scatter_softmax, scatter_sum, upcast_to_float32


class LabelPooling(nn.Module):
    """`pooled[d, l] = Σ_s softmax_s(scores[s, l]) * values[s, l]` over the sentences `s` of document `d` (Eq. 10).

    The output layer is linear and the weights sum to one, so it is applied to the sentences first, and no vector is
    built for each label.
    """

    def forward(
        self, values: Tensor, scores: Tensor, document_index: Tensor, document_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return the `[document_count, label_count]` pooled values and the `[sentence_count, label_count]` weights.

        Args:
            values: `[sentence_count, label_count]`.
            scores: `[sentence_count, label_count]`.
            document_index: `[sentence_count]`. A sentence with the padding index `document_count` is not pooled.
        """
        weights = scatter_softmax(upcast_to_float32(scores), document_index, document_count + 1)
        return scatter_sum(weights * values, document_index, document_count + 1)[:-1].to(values.dtype), weights
