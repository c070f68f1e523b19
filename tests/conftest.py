import os
import shutil
import tempfile

# Before the libraries read them. Workers share the cores, and no run may find another's cached data sets.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["HF_DATASETS_CACHE"] = DATASETS_CACHE = tempfile.mkdtemp(prefix="graphtree-tests-")

import pytest
import torch
from datasets import Dataset
from hypothesis import settings
from transformers import AutoTokenizer, BertConfig, BertModel

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.nn import scatter
from tests.builders import LABELS, MINILM, SMALL, TEXTS, TINY_ENCODER, perturb_weights
from tests.commands import graphtree, working_directory  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(DATASETS_CACHE, ignore_errors=True)


@pytest.fixture(params=["torch-scatter", "plain torch"])
def scatter_backend(request, monkeypatch):
    if request.param == "plain torch":
        monkeypatch.setattr(scatter, "torch_scatter", None)
    else:
        pytest.importorskip("torch_scatter")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A directory with a tiny random BERT and a real vocabulary."""
    directory = tmp_path_factory.mktemp("encoder")
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    tokenizer.save_pretrained(directory)
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokenizer), **TINY_ENCODER)).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def processor(encoder):
    return GraphTreeProcessor.from_encoder_pretrained(encoder)


@pytest.fixture(scope="session")
def build_model(encoder):
    def build(labels=LABELS, **settings):
        torch.manual_seed(0)
        return perturb_weights(
            GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, labels, **SMALL | settings)
        )

    return build


@pytest.fixture
def model(build_model):
    return build_model()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, build_model, processor):
    directory = tmp_path_factory.mktemp("checkpoint")
    build_model().save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def dataset(processor):
    rows = Dataset.from_dict({"text": TEXTS * 2, "label": [0, 1] * 4})
    return rows.map(lambda batch: processor(batch["text"]), batched=True)
