from copy import copy

import pytest
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoProcessor

from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import compute_logits
from tests.deployment.documents import DOCUMENTS
from tests.test_token_budget import BUDGET, build_text


@pytest.fixture(scope="session")
def labelled_rows():
    return Dataset.from_dict({"text": [build_text(i % 2, i, 8) for i in range(18)], "label": [0, 1] * 9})


@pytest.fixture(scope="session")
def fitted_checkpoint(build_model, processor, labelled_rows, tmp_path_factory):
    """A checkpoint with an n-gram head and a token budget. Without validation data both parts get equal weights."""
    args = GraphTreeArguments(tmp_path_factory.mktemp("fitted"), max_steps=1, token_budget=BUDGET, use_cpu=True)
    trainer = GraphTreeTrainer(build_model(), args, train_dataset=labelled_rows, processing_class=copy(processor))
    trainer.train()
    trainer.save_model()
    assert trainer.model.config.ngram_weight == trainer.model.config.network_weight == 0.5
    return args.output_dir


@pytest.fixture(scope="session", params=["checkpoint", "fitted_checkpoint"])
def any_checkpoint(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def saved_processor(any_checkpoint):
    return AutoProcessor.from_pretrained(any_checkpoint)


@pytest.fixture
def saved_model(any_checkpoint):
    return AutoModelForSequenceClassification.from_pretrained(any_checkpoint)


@pytest.fixture(scope="session")
def expected_logits(any_checkpoint, saved_processor):
    model = AutoModelForSequenceClassification.from_pretrained(any_checkpoint)
    return compute_logits(model, saved_processor, DOCUMENTS)
