from copy import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.testing import assert_close

from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import compute_logits
from tests.deployment.documents import DOCUMENTS
from tests.deployment.markers import slow
from tests.test_token_budget import BUDGET

ENCODER_GRAPH_COUNT = 3
"""For one window, for several of equal length, and for several with padding."""


@pytest.fixture(autouse=True)
def reset_compiler():
    counters.clear()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield
    torch.compiler.reset()


@pytest.mark.parametrize("any_checkpoint", [pytest.param("checkpoint", marks=slow), "fitted_checkpoint"], indirect=True)
def test_only_the_encoder_is_compiled_and_new_lengths_reuse_it(saved_model, saved_processor, expected_logits):
    backend = CompileCounter()
    compiled = torch.compile(saved_model, backend=backend)
    assert_close(compute_logits(compiled, saved_processor, DOCUMENTS), expected_logits)
    for text, expected in zip(DOCUMENTS, expected_logits, strict=True):
        assert_close(compute_logits(compiled, saved_processor, [text])[0], expected)
    assert 1 <= backend.frame_count <= ENCODER_GRAPH_COUNT


@slow
@pytest.mark.parametrize("settings", [{"token_budget": BUDGET}, {"gradient_checkpointing": True}], ids=str)
def test_compiled_training_equals_eager_training(settings, build_model, processor, labelled_rows, tmp_path):
    weights = []
    for flags in ({}, {"torch_compile": True, "torch_compile_backend": "eager"}):
        args = GraphTreeArguments(tmp_path, max_steps=3, optim="sgd", use_cpu=True, **settings, **flags)
        trainer = GraphTreeTrainer(build_model(), args, None, labelled_rows, labelled_rows.take(4), copy(processor))
        trainer.train()
        weights.append(trainer.classifier_model.state_dict())
    assert 1 <= counters["stats"]["unique_graphs"] <= 2 * ENCODER_GRAPH_COUNT
    assert_close(*weights)
