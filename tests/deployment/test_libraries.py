from copy import copy

import numpy as np
import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer, pipeline

from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import TEXTS
from tests.deployment.documents import DOCUMENTS


def test_shap_splits_the_pipeline_scores_over_the_whole_text(any_checkpoint, expected_logits):
    shap = pytest.importorskip("shap")
    explainer = shap.Explainer(pipeline("text-classification", any_checkpoint, top_k=None))
    values = explainer([DOCUMENTS[0], DOCUMENTS[-2]], max_evals=20, silent=True)
    for index, row in ((0, values[0]), (-2, values[1])):
        assert "".join(row.data) == DOCUMENTS[index] and row.values.any()
        np.testing.assert_allclose(row.base_values + row.values.sum(0), expected_logits[index].softmax(0), atol=1e-5)


def test_offsets_and_the_empty_text_are_those_of_the_tokenizer(saved_processor, encoder):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    actual, expected = (each(DOCUMENTS[-1], return_offsets_mapping=True) for each in (saved_processor, tokenizer))
    assert actual["offset_mapping"] == expected["offset_mapping"] and actual["input_ids"] == expected["input_ids"]
    assert saved_processor("")["input_ids"].tolist() == tokenizer("")["input_ids"]
    padded = saved_processor.pad([saved_processor(text) for text in ("", TEXTS[0])], return_tensors="pt")
    assert_close(dict(padded), dict(saved_processor(["", TEXTS[0]], padding=True, return_tensors="pt")))


def test_a_frozen_encoder_trains_on_an_empty_text_mapped_alone(model, processor, tmp_path):
    rows = Dataset.from_dict({"text": [*TEXTS, "", "Yes."], "label": [0, 1] * 3}).map(processor, input_columns="text")
    args = GraphTreeArguments(tmp_path, max_steps=1, freeze_encoder=True, use_cpu=True)
    output = GraphTreeTrainer(model, args, train_dataset=rows, processing_class=copy(processor)).train()
    assert np.isfinite(output.training_loss)


@torch.no_grad()
def test_the_mean_word_vector_depends_on_the_encoder_only(any_checkpoint, saved_processor):
    model = AutoModel.from_pretrained(any_checkpoint)
    before = model(**saved_processor(DOCUMENTS, padding=True, return_tensors="pt"))
    model.score.projection.weight.neg_()
    after = model(**saved_processor(DOCUMENTS[2], return_tensors="pt"))
    assert_close(after.mean_word_vector[0], before.mean_word_vector[2])
    assert not torch.allclose(after.pooler_output[0], before.pooler_output[2])


def test_sentence_transformers_vectors_do_not_depend_on_the_batch(any_checkpoint):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    model = sentence_transformers.SentenceTransformer(any_checkpoint, local_files_only=True)
    np.testing.assert_allclose(model.encode(DOCUMENTS), model.encode(DOCUMENTS, batch_size=1), atol=1e-5)
