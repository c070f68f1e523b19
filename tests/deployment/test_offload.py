import pytest
import torch
from accelerate import cpu_offload
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, pipeline

from graphtree_hf import GraphTreeForSequenceClassification, explain
from graphtree_hf.training import predict
from tests.builders import LABELS, SMALL, compute_logits
from tests.deployment.documents import DOCUMENTS

PLACEMENTS = {
    "auto": {"device_map": "auto"},
    "auto with little memory": {"device_map": "auto", "max_memory": {"cpu": "1MB"}},
    "encoder": {"device_map": {"graphtree.score": "cpu", "classifier": "cpu", "graphtree.encoder": "disk"}},
    "new layers and buffers": {
        "device_map": {"graphtree.encoder": "cpu", "graphtree.score": "disk", "classifier": "disk"},
        "offload_buffers": True,
    },
}


@pytest.mark.parametrize("name", PLACEMENTS)
def test_offloading_changes_no_result(name, any_checkpoint, saved_model, saved_processor, expected_logits, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(
        any_checkpoint, offload_folder=tmp_path, **PLACEMENTS[name]
    )
    assert any(parameter.is_meta for parameter in model.parameters()) == (name != "auto")
    assert_close(compute_logits(model, saved_processor, DOCUMENTS), expected_logits)
    scores = [row["score"] for row in predict(model, saved_processor, enumerate(DOCUMENTS))]
    assert_close(torch.tensor(scores), expected_logits.softmax(1).amax(1))
    if name != "auto with little memory":  # For any model, `pipeline` needs the map's first entry to be a device.
        classify = pipeline("text-classification", model, tokenizer=saved_processor)
        assert classify(DOCUMENTS[-1])[0]["score"] == pytest.approx(scores[-1], abs=1e-5)
    actual, expected = (explain(each, saved_processor, DOCUMENTS[-1]) for each in (model, saved_model))
    assert_close([each.scores for each in actual.sentences], [each.scores for each in expected.sentences])
    if model.ngram_head:
        token_ids = saved_processor(DOCUMENTS[-1])["ngram_ids"] - 1
        assert_close(*(each.ngram_head.compute_contributions(token_ids, [0, 9]) for each in (model, saved_model)))


def test_a_new_model_takes_a_device_map(encoder, processor, tmp_path):
    logits = []
    for placement in ({}, PLACEMENTS["encoder"] | {"offload_folder": tmp_path}):
        torch.manual_seed(0)
        model = GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, LABELS, **SMALL, **placement)
        logits.append(compute_logits(model, processor))
    assert model.get_input_embeddings().weight.is_meta
    assert_close(*logits)


def test_cpu_offload_changes_no_result(saved_model, saved_processor, expected_logits):
    model = cpu_offload(saved_model, execution_device=torch.device("cpu"))
    assert all(parameter.is_meta for parameter in model.parameters())
    assert_close(compute_logits(model, saved_processor, DOCUMENTS), expected_logits)
    assert list(explain(model, saved_processor, DOCUMENTS[-1]).logits.values()) == pytest.approx(
        expected_logits[-1].tolist(), abs=1e-5
    )
