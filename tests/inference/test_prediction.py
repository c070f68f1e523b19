import sqlite3
from itertools import count, islice
from threading import Event

import numpy as np
import pytest
import torch

from graphtree_hf.data.errors import DataError
from graphtree_hf.inference import streaming
from graphtree_hf.inference.prediction import predict
from graphtree_hf.inference.prefetch import map_with_prefetch
from graphtree_hf.problem_types import MULTI_LABEL
from tests.builders import TEXTS, compute_logits

TIMEOUT_SECONDS = 60


def test_label_names_are_looked_up_by_id(model, processor):
    model.config.id2label = {1: "payment", 0: "repair"}
    scores, label_ids = compute_logits(model, processor).softmax(1).max(1)
    predictions = list(predict(model, processor, enumerate(TEXTS), top_k=5))
    assert [row["label"] for row in predictions] == [model.config.id2label[index] for index in label_ids.tolist()]
    assert [row["score"] for row in predictions] == pytest.approx(scores.tolist(), abs=1e-5)
    for row in predictions:
        assert len(row["top"]) == 2 and row["top"][0] == {"label": row["label"], "score": row["score"]}


def test_multi_label_predictions_use_the_thresholds(build_model, processor):
    model = build_model(problem_type=MULTI_LABEL)
    model.config.label_thresholds = [1e-6, 1 - 1e-6]
    for row in predict(model, processor, enumerate(TEXTS)):
        assert row["labels"] == ["law"]
        assert row["confidence"] == pytest.approx(min(row["scores"]["law"], 1 - row["scores"]["food"]))


def test_each_module_keeps_its_mode(build_model, processor):
    model = build_model(dropout=0.5)
    expected = compute_logits(model, processor).softmax(1).amax(1).tolist()
    model.train().graphtree.encoder.eval()
    modes = [module.training for module in model.modules()]
    for row, score in zip(predict(model, processor, enumerate(TEXTS)), expected, strict=True):
        assert row["score"] == pytest.approx(score, abs=1e-5)
        assert [module.training for module in model.modules()] == modes


def test_bf16_is_honoured_and_off_on_a_cpu(build_model, processor):
    model = build_model(selection_threshold=0.0)
    default, off, on = (
        [row["score"] for row in predict(model, processor, enumerate(TEXTS), bf16=bf16)] for bf16 in (None, False, True)
    )
    assert default == off != on and on == pytest.approx(off, abs=0.05)


@pytest.mark.parametrize("text", ["", " \n\t", "\u200b\ufeff\x00", []])
def test_a_blank_text_gets_no_label(model, processor, text):
    blank, other = predict(model, processor, [("a", text), ("b", TEXTS[0])])
    assert blank == {"id": "a", "error": "The text is empty or blank."} and "label" in other


def test_a_bad_document_loses_no_earlier_row(model, processor, monkeypatch):
    monkeypatch.setattr(processor, "max_characters", 50)
    documents = list(enumerate(["Short."] * 5 + ["Long. " * 20, None, "Short."]))
    predictions = predict(model, processor, documents)
    assert [row["id"] for row in islice(predictions, 5)] == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match=r"Document 5: .*\b50\b"):
        next(predictions)
    assert [row["id"] for row in predict(model, processor, documents, on_error="record") if "error" in row] == [5, 6]


def test_nan_logits_give_no_label(model, processor):
    with torch.no_grad():
        model.classifier.bias.fill_(np.nan)
    with pytest.raises(DataError, match="NaN"):
        list(predict(model, processor, [(0, "Text.")]))


def test_a_long_document_is_not_batched_with_short_ones(model, processor, monkeypatch):
    monkeypatch.setattr(streaming, "CPU_BATCH_TOKENS", 60)
    batch_sizes = []
    model.register_forward_hook(lambda module, args, output: batch_sizes.append(len(output.logits)))
    predictions = predict(model, processor, enumerate(["Short.", "Short.", TEXTS[0] * 3, "Short."]))
    assert [row["id"] for row in predictions] == [0, 1, 2, 3] and batch_sizes == [1, 3]


@pytest.mark.parametrize("timeout", [None, 1])
def test_an_endless_input_is_read_only_a_little_ahead(model, processor, monkeypatch, timeout):
    monkeypatch.setattr(streaming, "CHUNK_CHARACTERS_PER_CORE", 1)
    ids, text = count(), "Word " * 20
    predictions = predict(model, processor, ((index, text) for index in ids), timeout=timeout)
    assert [row["id"] for row in islice(predictions, 3)] == [0, 1, 2]
    predictions = None
    assert next(ids) < 100


def test_a_live_source_is_answered_before_it_sends_more(model, processor):
    is_answered = Event()

    def read_documents():
        yield 0, TEXTS[0]
        assert is_answered.wait(TIMEOUT_SECONDS)
        yield 1, TEXTS[1]

    predictions = predict(model, processor, read_documents(), timeout=0.01)
    assert next(predictions)["id"] == 0
    is_answered.set()
    assert [row["id"] for row in predictions] == [1]


def test_a_database_cursor_is_read_in_the_calling_thread(model, processor):
    cursor = sqlite3.connect(":memory:").execute("VALUES (7, 'One text.'), (8, 'Another text.')")
    assert [row["id"] for row in predict(model, processor, cursor)] == [7, 8]


def test_the_next_item_is_computed_while_the_caller_uses_the_current_one():
    events = [Event(), Event()]
    outputs = map_with_prefetch(Event.set, events)
    next(outputs)
    assert events[1].wait(TIMEOUT_SECONDS)
