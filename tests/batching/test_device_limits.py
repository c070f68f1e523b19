from contextlib import nullcontext

import pytest
import torch

from graphtree_hf.batching.device_limits import ACCELERATOR_LIMITS, get_gpu_limits
from tests.builders import ABLATIONS, build_batch, build_random_documents, build_random_model


def test_a_small_gpu_stores_fewer_activations():
    assert get_gpu_limits(12e9).max_stored_tokens == get_gpu_limits(12e9).max_call_tokens == 6000
    assert get_gpu_limits(140e9) == ACCELERATOR_LIMITS


@pytest.mark.parametrize("training", [False, True])
def test_cudnn_attention_is_disabled_only_while_the_encoder_runs(training):
    model, settings = build_random_model().train(training), []
    model.gradient_checkpointing_enable()
    attention = model.graphtree.encoder.encoder.layer[0].attention
    attention.register_forward_pre_hook(lambda *_: settings.append(torch.backends.cuda.cudnn_sdp_enabled()))
    with torch.set_grad_enabled(training):
        logits = model(**build_batch(build_random_documents(0))).logits
    assert torch.backends.cuda.cudnn_sdp_enabled()
    forward_call_count = len(settings)
    if training:
        logits.sum().backward()
    assert len(settings) == forward_call_count * (1 + training) > 0 and not any(settings)
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_the_host_never_reads_from_an_accelerator_after_planning(ablation, monkeypatch):
    """The meta device holds no values, so reading one raises, as does mixing its tensors with the host's."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not support the meta device.
    model, batch = build_random_model(**ABLATIONS[ablation]).to("meta"), build_batch(build_random_documents(0))
    vectors = torch.empty(3, batch["word_index"].max(), 16, device="meta", requires_grad=True)
    logits = model(**batch, word_vectors=vectors).logits
    logits.sum().backward()
    assert logits.shape == (3, model.num_labels) and vectors.grad.is_meta
