import evaluate
import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import pipeline
from transformers.pipelines.pt_utils import KeyDataset

from graphtree_hf import GraphTreePipeline, GraphTreeProcessor
from graphtree_hf.training import DocumentMetrics
from tests.builders import LABELS, TEXTS, compute_logits

DOCUMENTS = [*TEXTS, "", TEXTS[0] * 60]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_any_length_and_batch(checkpoint, model, processor, batch_size):
    results = pipeline("text-classification", checkpoint)(DOCUMENTS, batch_size=batch_size, truncation=True)
    scores, ids = compute_logits(model, processor, DOCUMENTS).softmax(1).max(1)
    assert [result["label"] for result in results] == [LABELS[index] for index in ids]
    assert_close(torch.tensor([result["score"] for result in results]), scores)


def test_multi_label_and_top_k(build_model, processor):
    model = build_model(["law", "food", "sport"], problem_type="multi_label_classification")
    classify = pipeline("text-classification", model, tokenizer=processor)
    expected = compute_logits(model, processor).sigmoid().sort(descending=True).values
    for top_k in (None, 2):
        results = classify(TEXTS, top_k=top_k, batch_size=3)
        assert_close(torch.tensor([[each["score"] for each in result] for result in results]), expected[:, :top_k])


def test_evaluator_runs_on_a_checkpoint(checkpoint, model, processor):
    data = Dataset.from_dict({"text": TEXTS, "label": [0, 1, 0, 0]})
    results = evaluate.evaluator("text-classification").compute(
        checkpoint, data, metric=DocumentMetrics(), label_mapping=model.config.label2id
    )
    assert (
        results["accuracy"] == (compute_logits(model, processor).argmax(1) == torch.tensor([0, 1, 0, 0])).float().mean()
    )


INPUT_BUILDERS = {
    "list": lambda: DOCUMENTS,
    "one text": lambda: TEXTS[0],
    "generator": lambda: (text for text in DOCUMENTS),
    "dictionaries": lambda: [{"text": text} for text in DOCUMENTS],
    "data set": lambda: KeyDataset(Dataset.from_dict({"text": DOCUMENTS}), "text"),
}


@pytest.mark.parametrize(
    ("input_kind", "arguments"),
    [
        *((kind, {}) for kind in INPUT_BUILDERS),
        ("list", {"top_k": 1, "function_to_apply": "none", "truncation": True, "batch_size": 4}),
        ("list", {"truncation": True, "max_length": 6}),
    ],
)
def test_the_batching_pipeline_equals_the_stock_one(checkpoint, input_kind, arguments):
    def classify(pipeline_class):
        results = pipeline("text-classification", checkpoint, pipeline_class=pipeline_class)(
            INPUT_BUILDERS[input_kind](), **arguments
        )
        return [result[0] if "top_k" in arguments else result for result in results]

    assert classify(GraphTreePipeline) == [pytest.approx(result, abs=1e-5) for result in classify(None)]


def test_the_batching_pipeline_parses_in_one_call_and_refuses_invalid_inputs(checkpoint, monkeypatch):
    classify, call_sizes = pipeline("text-classification", checkpoint, pipeline_class=GraphTreePipeline), []
    prepare_documents = GraphTreeProcessor.prepare_documents

    def record_call(processor, documents):
        call_sizes.append(len(documents))
        return prepare_documents(processor, documents)

    monkeypatch.setattr(GraphTreeProcessor, "prepare_documents", record_call)
    classify(TEXTS)
    assert call_sizes == [len(TEXTS)]
    with pytest.raises(TypeError, match="Expected a text"):
        classify([TEXTS[0], 7])
    with pytest.raises(ValueError, match="Text pairs"):
        classify([{"text": TEXTS[0], "text_pair": TEXTS[1]}])
