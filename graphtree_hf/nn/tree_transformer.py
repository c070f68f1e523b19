"""Tree Transformers (Eq. 1-5 and 7): one cell for each kind of tree, shared by all of its nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from ..batching.tree_schedule import Schedule
from .devices import disable_cudnn_attention
from .scatter import upcast_to_float32


class CellWeights(NamedTuple):
    """The weights of each kind of tree, with adjacent linear maps merged to reduce kernel launches."""

    attention: Tensor
    scale: Tensor
    shift: Tensor
    pcnn_in: Tensor
    pcnn_in_bias: Tensor
    pcnn_out: Tensor
    compose: Tensor
    compose_bias: Tensor


class TreeTransformer(nn.Module):
    """Compose word states into one state for each sentence and kind of tree.

    A node stacks its words and the states of its child nodes into the rows of `X` (Eq. 1), and computes:

        B_i = Attention(X W_query_i, X W_key_i, X W_value_i)         (Eq. 2)
        B_i ← κ_i LayerNorm(B_i W_branch_i + B_i)                    (Eq. 3)
        A = Σ_i α_i PCNN(B_i)                                        (Eq. 4)
        state = Σ_rows tanh((A + X) W_compose + bias)                (Eq. 5)

    The first dimension of each parameter is the kind of tree, so that the kinds can share a schedule.
    """

    def __init__(self, kinds: Sequence[str], hidden_size: int, branch_count: int) -> None:
        super().__init__()
        self.kinds = list(kinds)
        branch_size = hidden_size // branch_count

        def create_parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(len(kinds), *shape))

        self.w_query = create_parameter(hidden_size, branch_count, branch_size)
        self.w_key = create_parameter(hidden_size, branch_count, branch_size)
        self.w_value = create_parameter(hidden_size, branch_count, branch_size)
        self.w_branch = create_parameter(branch_count, branch_size, branch_size)
        self.norm_weight = create_parameter(branch_count, branch_size)
        self.norm_bias = create_parameter(branch_count, branch_size)
        self.kappa = create_parameter(branch_count)
        self.alpha = create_parameter(branch_count)
        self.pcnn_in = create_parameter(branch_size, 2 * branch_size)
        self.pcnn_in_bias = create_parameter(2 * branch_size)
        self.pcnn_out = create_parameter(2 * branch_size, hidden_size)
        self.pcnn_out_bias = create_parameter(hidden_size)
        self.compose = create_parameter(hidden_size, hidden_size)
        self.compose_bias = create_parameter(hidden_size)

    def reset_parameters(self) -> None:
        """Start as the sum of `tanh` over a node's rows, so that the encoder's vectors reach the root."""
        for weight in (self.w_query, self.w_key, self.w_value, self.pcnn_in):
            init.normal_(weight, std=weight.shape[1] ** -0.5)
        for weight in (self.w_branch, self.kappa, self.alpha, self.pcnn_out):
            init.zeros_(weight)
        for bias in (self.norm_bias, self.pcnn_in_bias, self.pcnn_out_bias, self.compose_bias):
            init.zeros_(bias)
        init.ones_(self.norm_weight)
        init.copy_(self.compose, torch.eye(self.compose.shape[1]).expand_as(self.compose))

    def merge_cell_weights(self) -> CellWeights:
        # Attention is linear in its values, so Eq. 3's B W_branch + B is applied to the value weights.
        value = self.w_value + torch.einsum("kdbw,kbwv->kdbv", self.w_value, self.w_branch)
        # Eq. 4's α, which sum to one, and Eq. 5's W_compose are applied to the PCNN's last layer.
        pcnn_out = self.alpha.softmax(-1)[..., None, None] * (self.pcnn_out @ self.compose)[:, None]
        kappa = self.kappa.softmax(-1)[:, None, :, None]
        return CellWeights(
            attention=torch.cat([self.w_query, self.w_key, value], 2).flatten(2),
            scale=self.norm_weight[:, None] * kappa,
            shift=self.norm_bias[:, None] * kappa,
            pcnn_in=self.pcnn_in,
            pcnn_in_bias=self.pcnn_in_bias[:, None],
            pcnn_out=pcnn_out.flatten(1, 2),
            compose=self.compose,
            compose_bias=self.pcnn_out_bias[:, None] @ self.compose + self.compose_bias[:, None],
        )

    def forward(self, word_states: Tensor, schedules: Sequence[Schedule]) -> Tensor:
        """Map `[kind_count or 1, word_count, hidden_size]` to `[kind_count, sentence_count, hidden_size]` (Eq. 7)."""
        # All levels run in the precision of `word_states`. Autocast would convert each level's rows twice.
        with torch.autocast(word_states.device.type, enabled=False), disable_cudnn_attention():
            states = word_states.expand(len(self.kinds), -1, -1).chunk(len(schedules))
            weights = (weight.to(word_states.dtype).chunk(len(schedules)) for weight in self.merge_cell_weights())
            return torch.cat(list(map(encode_tree_levels, states, schedules, map(CellWeights, *weights))))


def apply_cell(rows: Tensor, mask: Tensor, weights: CellWeights) -> Tensor:
    """Return the terms of Eq. 5's sum, one for each of a level's `[kind_count, row_count, hidden_size]` rows."""
    kind_count, _, branch_count, branch_size = weights.scale.shape
    projections = torch.bmm(rows, weights.attention).to(mask.dtype).view(len(mask), -1, 3, branch_count, branch_size)
    query, key, value = (projection.transpose(1, 2) for projection in projections.unbind(2))
    branches = F.scaled_dot_product_attention(query, key, value, mask)  # Eq. 2
    branches = F.layer_norm(branches.transpose(1, 2), (branch_size,)).view(kind_count, -1, branch_count, branch_size)
    branches = torch.addcmul(weights.shift, branches.to(rows.dtype), weights.scale)  # Eq. 3
    inner = torch.baddbmm(weights.pcnn_in_bias, branches.flatten(1, 2), weights.pcnn_in).relu_()  # Eq. 4
    residual = torch.baddbmm(weights.compose_bias, rows, weights.compose)
    return torch.baddbmm(residual, inner.view(*rows.shape[:2], -1), weights.pcnn_out).tanh_()  # Eq. 5


def build_tile_masks(schedule: Schedule, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Return each level's `[tile_count, 1, tile_size, tile_size]` additive mask, which is zero within a node."""
    size = schedule.tile_size
    tiles = schedule.parent_rows.view(-1, 1, size, 1)
    masks = tiles.new_zeros(len(tiles), 1, size, size, dtype=dtype).masked_fill_(tiles != tiles.mT, -torch.inf)
    return masks.split([row_count // size for row_count in schedule.row_counts[:-1]])


def encode_tree_levels(word_states: Tensor, schedule: Schedule, weights: CellWeights) -> Tensor:
    """Compute the levels from the deepest. Each holds its words, and the level below adds its node states (Eq. 1)."""
    kind_count, _, hidden_size = word_states.shape
    words, sizes = upcast_to_float32(word_states).flatten(0, 1), [count + 1 for count in schedule.row_counts]
    rows, *upper_levels = (
        words.new_zeros(sum(sizes), hidden_size).index_copy_(0, schedule.word_rows, words).split(sizes)
    )

    def split_by_kind(rows: Tensor) -> Tensor:
        return rows[:-1].to(word_states.dtype).view(kind_count, -1, hidden_size)

    # On a CPU, attention over small tiles is several times slower in half precision.
    masks = build_tile_masks(schedule, words.dtype if word_states.is_cpu else word_states.dtype)
    levels = zip(masks, schedule.parent_rows.split(schedule.row_counts[:-1]), upper_levels, strict=True)
    for mask, parent_rows, upper_rows in levels:
        terms = upcast_to_float32(apply_cell(split_by_kind(rows), mask, weights))
        rows = upper_rows.index_add(0, parent_rows, terms.view(-1, hidden_size))
    return split_by_kind(rows)
