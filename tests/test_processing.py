import copy
import pickle

import numpy as np
import pytest
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoProcessor, AutoTokenizer

from graphtree_hf import GraphTreeProcessor
from tests.builders import TEXTS, compute_logits
from tests.processes import run_python_code


def convert_to_lists(encoding):
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in encoding.items()}


def test_fields(processor):
    tokens = ["[CLS]", "dogs", "un", "##fur", "##l", ".", "dogs", "!", "[SEP]"]
    assert convert_to_lists(processor(["Dogs unfurl. Dogs!"])) == {
        "input_ids": [processor.convert_tokens_to_ids(tokens)],
        "attention_mask": [[1] * 9],
        "word_index": [[0, 1, 2, 2, 2, 3, 4, 5, 0]],
        "sentence_index": [[0, 1, 1, 1, 1, 1, 2, 2, 0]],
        "word_forms": [[0, 1, 2, 2, 2, 3, 1, 4, 0]],
        "dependency_heads": [[0, 2, 2, 2, 2, 2, 1, 1, 0]],
        "phrase_depths": [[0, 1, 1, 1, 1, 0, 1, 0, 0]],
    }


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding(processor, model, side):
    batch = processor(
        TEXTS, padding="max_length", max_length=60, pad_to_multiple_of=8, padding_side=side, return_tensors="pt"
    )
    assert {field.shape for field in batch.values()} == {(4, 64)}
    assert_close(model(**batch).logits, compute_logits(model, processor))


def test_nothing_is_truncated_by_default(processor):
    text = "The court heard the appeal. " * 150
    assert len(processor(text)["input_ids"]) == len(processor(text, truncation=True)["input_ids"]) == 902
    with pytest.raises(ValueError, match="Pass truncation=True"):
        processor([text], padding="max_length", max_length=64)


@given(st.integers(3, 30), st.sampled_from(["right", "left"]))
def test_truncation_cuts_the_trees_too(processor, checkpoint_model, max_length, side):
    truncating = copy.copy(processor)
    truncating.truncation_side = side
    text = (
        "The unfurled tenant paid the costs, which were high. It found no breach of the interlocutory contract at all."
    )
    batch, whole = truncating(text, truncation=True, max_length=max_length, return_tensors="pt"), processor(text)
    tokens = whole["input_ids"][1:-1].tolist()
    assert batch["input_ids"][0, 1:-1].tolist() == (
        tokens[: max_length - 2] if side == "right" else tokens[2 - max_length :]
    )
    assert checkpoint_model(**batch).logits.isfinite().all()


@pytest.fixture(scope="module")
def checkpoint_model(build_model):
    return build_model()


def test_unsupported_arguments(processor):
    with pytest.raises(ValueError, match="pairs"):
        processor("One.", "Two.")
    with pytest.raises(TypeError, match="return_overflowing_tokens"):
        processor("One.", return_overflowing_tokens=True)
    assert convert_to_lists(processor(text=TEXTS, text_pair=None, return_token_type_ids=False)) == convert_to_lists(
        processor(TEXTS)
    )


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_pad_takes_rows_in_each_format(processor, dataset, form):
    rows = dataset.remove_columns("text").with_format(form)
    batch = processor.pad([rows[index] for index in range(4)], return_tensors="pt")
    assert_close(
        dict(batch), {**processor(TEXTS, padding=True, return_tensors="pt"), "label": torch.tensor([0, 1, 0, 1])}
    )


def test_round_trips_keep_ids_and_trees(processor, checkpoint):
    copies = [auto.from_pretrained(checkpoint) for auto in (AutoTokenizer, AutoProcessor)]
    for other in (*copies, pickle.loads(pickle.dumps(processor))):
        assert type(other) is GraphTreeProcessor
        assert convert_to_lists(other(TEXTS)) == convert_to_lists(processor(TEXTS))


def test_map_caches_across_runs_and_forks(encoder, processor, tmp_path):
    Dataset.from_dict({"text": ["", *TEXTS]}).save_to_disk(tmp_path / "data")
    code = """
        import sys, datasets, torch
        from graphtree_hf import GraphTreeProcessor
        processor = GraphTreeProcessor.from_encoder_pretrained(sys.argv[1])
        if sys.argv[3] == "used":
            torch.set_num_threads(2)
            processor("The parent has parsed, on several threads, before it forks. " * 50)
        data = datasets.load_from_disk(sys.argv[2]).map(lambda rows: processor(rows["text"]), batched=True, num_proc=2)
        print([file["filename"] for file in data.cache_files], data[1]["dependency_heads"], sep="\\n")
    """
    first = run_python_code(code, encoder, tmp_path / "data", "used")
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "data").iterdir()}
    assert run_python_code(code, encoder, tmp_path / "data", "fresh") == first
    assert written == {path: path.stat().st_mtime_ns for path in (tmp_path / "data").iterdir()}
    assert first.splitlines()[1] == str(processor(TEXTS[0])["dependency_heads"].tolist())
    assert Hasher.hash(GraphTreeProcessor.from_encoder_pretrained(encoder, benepar_model=None)) != Hasher.hash(
        processor
    )


def test_import_and_loading_need_no_parser(checkpoint):
    code = """
        import sys, graphtree_hf
        graphtree_hf.GraphTreeProcessor.from_pretrained(sys.argv[1])
        print(sorted({"spacy", "benepar", "datasets", "nltk"} & set(sys.modules)))
    """
    assert run_python_code(code, checkpoint) == "[]\n"
