"""The batched model against the paper's equations, on random trees."""

import random
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from graphtree_hf.batching import device_limits
from graphtree_hf.nn.loss import compute_task_loss
from tests import reference
from tests.builders import (
    ABLATIONS,
    SPECIAL_TOKEN_IDS,
    build_batch,
    build_labels,
    build_random_document,
    build_random_documents,
    build_random_model,
    build_random_sentence,
    compute_gradients,
)


def compare_with_reference(model, documents):
    """Assert equal logits, selections and gradients; return how many sentences were dropped."""
    model, labels = model.double(), build_labels(model.config, len(documents))
    output = model(**build_batch(documents), labels=labels, output_sentences=True)
    logits, selector_logits, kept = zip(
        *(reference.classify_document(model, *each, SPECIAL_TOKEN_IDS) for each in documents), strict=True
    )
    logits, selector_logits = torch.stack(logits), torch.stack(selector_logits)
    assert [row.nonzero().flatten().tolist() for row in output.sentences.kept] == list(kept)
    assert_close(output.logits, logits)
    task_loss, auxiliary_loss = (
        compute_task_loss(each, labels, model.config.task) for each in (logits, selector_logits)
    )
    loss = task_loss + 0.3 * auxiliary_loss
    assert_close(compute_gradients(model, output.loss), compute_gradients(model, loss))
    return (output.sentences.mask & ~output.sentences.kept).sum()


@pytest.mark.parametrize("ablation", ABLATIONS)
@pytest.mark.parametrize(
    "limits", [device_limits.CPU_LIMITS, device_limits.ACCELERATOR_LIMITS], ids=["cpu", "accelerator"]
)
def test_values_and_gradients(ablation, limits, monkeypatch, scatter_backend):
    monkeypatch.setattr(device_limits, "CPU_LIMITS", limits)
    models = [build_random_model(seed, **ABLATIONS[ablation]) for seed in range(3)]
    dropped = sum(compare_with_reference(model, build_random_documents(seed)) for seed, model in enumerate(models))
    assert (dropped > 0) == models[0].config.uses_selection


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "limits", [device_limits.CPU_LIMITS, device_limits.ACCELERATOR_LIMITS], ids=["cpu", "accelerator"]
)
def test_tiny_device_limits_change_nothing(limits, seed, monkeypatch):
    monkeypatch.setattr(
        device_limits, "CPU_LIMITS", replace(limits, max_call_tokens=7, max_padding_tokens=0, max_stored_tokens=10)
    )
    compare_with_reference(build_random_model(seed), build_random_documents(seed))


def test_sentences_longer_than_a_window():
    compare_with_reference(
        build_random_model(window_size=8),
        [build_random_document(random.Random(seed), 3, max_word_count=30) for seed in range(2)],
    )


@pytest.mark.parametrize(
    "limits", [device_limits.CPU_LIMITS, device_limits.ACCELERATOR_LIMITS], ids=["cpu", "accelerator"]
)
def test_a_node_with_more_rows_than_a_tile(limits, monkeypatch):
    monkeypatch.setattr(device_limits, "CPU_LIMITS", limits)
    flat = replace(build_random_sentence(random.Random(0), ["a"] * 70), heads=[0] * 70, phrases=[(0, 70)])
    compare_with_reference(
        build_random_model(), [([flat], [[3 + word % 40] for word in range(70)]), *build_random_documents(0)]
    )
