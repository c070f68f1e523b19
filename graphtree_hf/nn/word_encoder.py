"""Run a pretrained encoder over the windows of a batch, and average each word's token states."""

from torch import Tensor, nn

from ..batching.windows import EncoderCall, WindowPlan
from .compilation import compile_callees_only, mark_shape_dynamic, never_compile
from .devices import call_with_recomputation, disable_cudnn_attention
from .scatter import upcast_to_float32


def call_encoder(encoder: nn.Module, input_ids: Tensor | None, attention_mask: Tensor | None) -> Tensor:
    """The one function that `torch.compile` compiles."""
    return encoder(input_ids=input_ids, attention_mask=attention_mask, return_dict=True).last_hidden_state


@compile_callees_only
def encode_windows(encoder: nn.Module, call: EncoderCall) -> Tensor:
    """Return the `[token_count, encoder_size]` states of one call's tokens."""
    with disable_cudnn_attention():
        states = call_encoder(encoder, mark_shape_dynamic(call.input_ids), mark_shape_dynamic(call.attention_mask))
    return states.flatten(0, 1).to(call.state_index.device).index_select(0, call.state_index)


@never_compile
def add_token_states(word_vectors: Tensor | None, states: Tensor, word_index: Tensor, token_counts: Tensor) -> Tensor:
    """Accumulate in place, which keeps one vector for each word in memory, and none for each token."""
    states = upcast_to_float32(states)
    if word_vectors is None:
        word_vectors = states.new_zeros(len(token_counts), states.shape[1])
    return word_vectors.index_add_(0, word_index, states / token_counts[word_index, None])


@compile_callees_only
def encode_words(encoder: nn.Module, plan: WindowPlan) -> Tensor:
    """Return `[word_count, encoder_size]` word vectors, in at least float32."""
    word_vectors = None
    for call in plan.calls:
        states = call_with_recomputation(encode_windows, encoder, call, recompute=call.recompute)
        word_vectors = add_token_states(word_vectors, states, call.word_index, plan.token_counts)
    assert word_vectors is not None
    return word_vectors
