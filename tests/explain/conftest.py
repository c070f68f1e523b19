from copy import copy

import numpy as np
import pytest
import torch

from graphtree_hf.batching.ngrams import hash_ngrams
from graphtree_hf.nn.ngram_head import NgramHead
from graphtree_hf.token_budget import pack_passage_scorer
from tests.builders import TEXTS

BUDGET = 40


def build_ngram_head(processor, label_count):
    """A head with random weights for the n-grams of `TEXTS`."""
    buckets = torch.from_numpy(np.unique(hash_ngrams(processor.encode(" ".join(TEXTS))[1:-1])))
    generator = torch.Generator().manual_seed(0)
    weight, bias = torch.randn(len(buckets) + 1, label_count, generator=generator).split([len(buckets), 1])
    return NgramHead.from_tensors(
        {"buckets": buckets, "idf": torch.ones(len(buckets)), "weight": weight, "bias": bias[0]}
    )


def add_token_budget(processor, model, token_budget=BUDGET):
    processor = copy(processor)
    processor.token_budget, processor.passage_scorer = token_budget, pack_passage_scorer(model.ngram_head)
    return processor


@pytest.fixture(scope="session")
def build_calibrated_model(build_model, processor):
    def build(*args, **settings):
        model = build_model(*args, **settings).eval()
        model.set_ngram_head(build_ngram_head(processor, model.num_labels))
        model.config.update({"network_weight": 0.7, "ngram_weight": 1.5, "logit_bias": [0.25] * model.num_labels})
        return model

    return build
