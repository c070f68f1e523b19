"""Graph attention (Eq. 6) and the feed-forward layer after it (Eq. 14), as residual updates that start at zero."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .linear import UnquantizedLinear
from .scatter import scatter_softmax, scatter_sum


class ZeroInitializedLinear(UnquantizedLinear):
    """The last layer of a residual update."""

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)
        init.zeros_(self.bias)


class GraphAttention(nn.Module):
    """Each target `i` attends over itself and its sources `j` (Eq. 6).

    For each head, with `z = W LayerNorm(h)`:

        α_ij = softmax_j(LeakyReLU(a · [z_i ‖ z_j]))
        h_i ← h_i + Linear(ELU(Σ_j α_ij z_j))
    """

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.transform = UnquantizedLinear(hidden_size, hidden_size, bias=False)
        self.a = nn.Parameter(torch.empty(2, head_count, hidden_size // head_count))
        self.update = ZeroInitializedLinear(hidden_size, hidden_size)

    def reset_parameters(self) -> None:
        init.normal_(self.a, std=self.a.shape[-1] ** -0.5)

    def forward(
        self, target_states: Tensor, source_states: Tensor, edge_targets: Tensor, edge_sources: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated targets and the `[edge_count, head_count]` attention of the edges.

        Args:
            target_states: `[target_count, hidden_size]`.
            source_states: `[source_count, hidden_size]`.
            edge_targets: `[edge_count]`, indices into `target_states`.
            edge_sources: `[edge_count]`, indices into `source_states`.
        """
        target_count = len(target_states)
        self_loops = torch.arange(target_count, device=target_states.device)
        targets, sources = torch.cat([self_loops, edge_targets]), torch.cat([self_loops, edge_sources + target_count])
        nodes = self.transform(self.norm(torch.cat([target_states, source_states]))).unflatten(1, self.a.shape[1:])
        target_scores, source_scores = torch.einsum("nhw,shw->snh", nodes, self.a)  # [node_count, head_count] each
        scores = F.leaky_relu(target_scores.index_select(0, targets) + source_scores.index_select(0, sources), 0.2)
        attention = scatter_softmax(scores, targets, target_count)
        messages = scatter_sum(attention[..., None] * nodes.index_select(0, sources), targets, target_count)
        return target_states + self.update(F.elu(messages).flatten(1)), attention[target_count:]


class FeedForward(nn.Module):
    """`h ← h + Linear(GELU(Linear(LayerNorm(h))))` (Eq. 14)."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.widen = UnquantizedLinear(hidden_size, 2 * hidden_size)
        self.update = ZeroInitializedLinear(2 * hidden_size, hidden_size)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.update(F.gelu(self.widen(self.norm(states))))
