from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from transformers import BertConfig, BertForSequenceClassification

from graphtree_hf.batching import device_limits
from graphtree_hf.experiments.baselines import ChunkAverage
from tests.builders import TINY_ENCODER, perturb_weights


def test_chunks_are_averaged_as_if_each_ran_alone(monkeypatch):
    monkeypatch.setattr(device_limits, "CPU_LIMITS", replace(device_limits.CPU_LIMITS, max_padding_tokens=3))
    torch.manual_seed(0)
    classifier = perturb_weights(BertForSequenceClassification(BertConfig(vocab_size=50, **TINY_ENCODER))).eval()
    documents = [[torch.randint(1, 50, (length,)) for length in lengths] for lengths in ([9, 9, 2], [7], [9, 3])]
    ids = pad_sequence([chunk for chunks in documents for chunk in chunks], True)
    ids = pad_sequence(ids.split([3, 1, 2]), True)
    expected = [torch.cat([classifier(chunk[None]).logits for chunk in chunks]).mean(0) for chunks in documents]
    actual = ChunkAverage(classifier)(ids, (ids > 0).long(), torch.tensor([0, 1, 0]))
    assert_close(actual["logits"], torch.stack(expected))
