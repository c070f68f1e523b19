"""The layers between the encoder and the output layer: up from words to documents, down, and up again (§3.4)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..batching.graph_plan import Chunk, GraphPlan
from .devices import call_with_recomputation
from .graph_attention import FeedForward, GraphAttention
from .linear import UnquantizedLinear
from .scatter import scatter_max, scatter_mean, scatter_sum
from .selector import SentenceSelector
from .tree_transformer import TreeTransformer

TREE_WEIGHT = 0.5
"""With `tree_residual`, the scale of a normalised root state beside the normalised mean of the sentence's words."""


class FusionOutput(NamedTuple):
    document_states: Tensor
    """`[document_count, hidden_size]`."""
    selector_logits: Tensor
    """`[document_count, label_count]`."""
    word_states: Tensor
    """`[word_count, hidden_size]`, the projected encoder vectors."""
    sentence_states: Tensor
    """`[sentence_count, hidden_size]`, from the last pass for a selected sentence and from the first for the others."""
    scores: Tensor
    """`[sentence_count, label_count]`, Eq. 10 before its softmax."""
    is_selected: Tensor
    """`[sentence_count]`."""
    selected_document_index: Tensor
    """`[sentence_count]`, the document of a selected sentence, and the padding index `document_count` otherwise."""
    attention: Tensor
    """`[sentence_count]`, a selected sentence's share of its document's attention."""


class DownwardPropagation(nn.Module):
    """Update sentences from their document, and word forms from their sentences (Eq. 15)."""

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.to_sentences, self.sentence_ffn = GraphAttention(hidden_size, head_count), FeedForward(hidden_size)
        self.to_forms, self.form_ffn = GraphAttention(hidden_size, head_count), FeedForward(hidden_size)

    def forward(
        self,
        document_states: Tensor,
        tree_states: Tensor,
        form_states: Tensor,
        document_index: Tensor,
        edges: tuple[Tensor, Tensor],
    ) -> Tensor:
        """Return the updated `form_states`. Each kind of tree updates its own copy of them.

        Args:
            tree_states: `[kind_count, sentence_count, hidden_size]`.
            form_states: `[kind_count or 1, form_count, hidden_size]`.
            edges: The form and the sentence of each edge of the word graph.
        """
        sentence_index, updated = torch.arange(len(document_index), device=document_index.device), []
        for sentences, forms in zip(tree_states, form_states.expand(len(tree_states), -1, -1), strict=True):
            sentences, _ = self.to_sentences(sentences, document_states, sentence_index, document_index)
            forms, _ = self.to_forms(forms, self.sentence_ffn(sentences), *edges)
            updated.append(self.form_ffn(forms))
        return torch.stack(updated)


class GraphTreeFusion(nn.Module):
    """The layers that the paper adds to the encoder. A part that is disabled is not built."""

    _gradient_checkpointing_func: Callable[..., Tensor]

    def __init__(
        self,
        *,
        encoder_size: int,
        hidden_size: int,
        label_count: int,
        tree_kinds: Sequence[str],
        tree_residual: bool,
        branch_count: int,
        head_count: int,
        use_document_attention: bool,
        use_downward_propagation: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.gradient_checkpointing = False
        self.tree_residual = tree_residual
        self.projection = UnquantizedLinear(encoder_size, hidden_size)
        self.dropout = nn.Dropout(dropout)
        self.trees = TreeTransformer(tree_kinds, hidden_size, branch_count) if tree_kinds else None
        self.selector = SentenceSelector(label_count, hidden_size)
        self.to_document = GraphAttention(hidden_size, head_count) if use_document_attention else None
        self.document_ffn = FeedForward(hidden_size)
        self.downward = DownwardPropagation(hidden_size, head_count) if use_downward_propagation else None
        self.norm = nn.LayerNorm(hidden_size)

    def forward(
        self, word_vectors: Tensor, plan: GraphPlan, threshold: float, multi_label: bool, pass_count: int
    ) -> FusionOutput:
        """Encode, select, pool, propagate, and repeat (§3.4).

        Args:
            word_vectors: `[word_count, encoder_size]`.
            threshold: τ of Eq. 11.
        """
        word_states = self.dropout(self.projection(word_vectors))

        # Encode the sentences (Eq. 1-8).
        tree_states = self.encode_sentences(word_states, plan)
        first_states = tree_states.mean(0)

        # Select (Eq. 9-11). Unselected sentences map to a padding document and form, whose outputs are discarded.
        scores, selector_logits, is_selected = self.selector(
            first_states, plan.document_index, plan.document_count, threshold, multi_label
        )
        document_index = plan.document_index.where(is_selected, plan.document_count)

        # Pool the selected sentences (Eq. 12-14).
        document_states, attention = self.pool_sentences(first_states, document_index, plan.document_count + 1)

        if self.downward is not None:
            initial_forms, edges = self.build_form_nodes(word_states, plan, is_selected)
            form_states = initial_forms
            for _ in range(pass_count - 1):
                # Propagate down to the words (Eq. 15), then encode and pool again.
                form_states = self.downward(document_states, tree_states, form_states, document_index, edges)
                tree_states = self.encode_sentences(word_states, plan, form_states - initial_forms)
                document_states, attention = self.pool_sentences(
                    tree_states.mean(0), document_index, plan.document_count + 1
                )

        return FusionOutput(
            document_states=self.norm(document_states[:-1]),
            selector_logits=selector_logits,
            word_states=word_states,
            sentence_states=tree_states.mean(0).to(first_states.dtype).where(is_selected[:, None], first_states),
            scores=scores,
            is_selected=is_selected,
            selected_document_index=document_index,
            attention=attention * is_selected,
        )

    def encode_sentences(self, word_states: Tensor, plan: GraphPlan, form_updates: Tensor | None = None) -> Tensor:
        """Return `[kind_count, sentence_count, hidden_size]` sentence states, one for each kind of tree.

        Args:
            word_states: `[word_count, hidden_size]`.
            form_updates: `[kind_count, form_count + 1, hidden_size]`, added to each occurrence of a form.
        """
        outputs, sizes = [], [len(chunk.sentence_index) for chunk in plan.chunks]
        for chunk, states in zip(plan.chunks, word_states.split(sizes), strict=True):
            arguments = states, form_updates, plan.word_graph.form_index[chunk.word_span], chunk
            if self.gradient_checkpointing and self.training:
                outputs.append(self._gradient_checkpointing_func(self.encode_chunk, *arguments))
            else:
                outputs.append(call_with_recomputation(self.encode_chunk, *arguments, recompute=chunk.recompute))
        return torch.cat(outputs, 1)

    def encode_chunk(
        self, word_states: Tensor, form_updates: Tensor | None, form_index: Tensor, chunk: Chunk
    ) -> Tensor:
        states = word_states[None] if form_updates is None else word_states + form_updates.index_select(1, form_index)
        if self.trees is not None and not self.tree_residual:
            return self.trees(states, chunk.schedules)
        means = scatter_mean(states.transpose(0, 1), chunk.sentence_index, chunk.sentence_count).transpose(0, 1)
        if self.trees is None:
            return means
        roots = self.trees(states, chunk.schedules)
        return F.layer_norm(means, means.shape[-1:]) + TREE_WEIGHT * F.layer_norm(roots, roots.shape[-1:])

    def pool_sentences(
        self, sentence_states: Tensor, document_index: Tensor, document_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return `FFN(GAT(mean(h_s), h_s))` for each document (Eq. 12-14), and each sentence's share of attention."""
        if self.to_document is None:
            document_states = scatter_max(sentence_states, document_index, document_count)
            weights = sentence_states == document_states[document_index]
        else:
            sentence_index = torch.arange(len(sentence_states), device=sentence_states.device)
            means = scatter_mean(sentence_states, document_index, document_count)
            document_states, weights = self.to_document(means, sentence_states, document_index, sentence_index)
        shares = weights.detach().float().mean(1)
        shares = shares / scatter_sum(shares, document_index, document_count)[document_index].clamp(min=1e-30)
        return self.document_ffn(document_states), shares

    @staticmethod
    def build_form_nodes(
        word_states: Tensor, plan: GraphPlan, is_selected: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return `[1, form_count + 1, hidden_size]` mean states over the selected sentences, and the edges."""
        graph = plan.word_graph
        form_index = graph.form_index.where(is_selected[plan.sentence_index], graph.form_count)
        edge_forms = graph.edge_forms.where(is_selected[graph.edge_sentences], graph.form_count)
        return scatter_mean(word_states, form_index, graph.form_count + 1)[None], (edge_forms, graph.edge_sentences)
