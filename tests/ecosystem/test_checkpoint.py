import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.checkpoint_format import FORMAT_VERSION
from tests.builders import TEXTS, compute_logits
from tests.processes import run_python_code

FILES = [
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "dependency_parser.safetensors",
    "constituency_parser.safetensors",
]


def load_checkpoint(directory):
    return AutoModelForSequenceClassification.from_pretrained(directory), GraphTreeProcessor.from_pretrained(directory)


@pytest.fixture
def checkpoint_copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "checkpoint_copy")


def test_predicts_offline_with_no_spacy_model_and_no_pickle(checkpoint, model, processor):
    code = """
        import json, pickle, sys, torch, transformers, graphtree_hf
        from graphtree_hf.parsing import constituency, dependency

        def refuse_pickle(*args, **kwargs):
            raise AssertionError("A pickle was read.")

        def check_event(event, args):
            assert event not in ("pickle.find_class", "socket.connect"), (event, args)
            assert event != "open" or not any(part in str(args[0]) for part in ("en_core_web_sm/", "bundled/")), args

        sys.modules["en_core_web_sm"] = None
        pickle.load = pickle.loads = torch.load = refuse_pickle
        sys.addaudithook(check_event)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1])
        processor = transformers.AutoProcessor.from_pretrained(sys.argv[1])
        print(json.dumps(model(**processor(sys.argv[2:], padding=True, return_tensors="pt")).logits.tolist()))
    """
    logits = json.loads(run_python_code(code, checkpoint, *TEXTS, HF_HUB_OFFLINE="1"))
    assert_close(torch.tensor(logits), compute_logits(model, processor))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_damaged_file_is_named(checkpoint_copy, name, damage):
    data = (checkpoint_copy / name).read_bytes()
    (checkpoint_copy / name).unlink()
    if damage == "truncated":
        (checkpoint_copy / name).write_bytes(data[: len(data) // 2])
    with pytest.raises((OSError, ValueError), match=re.escape(name)):
        load_checkpoint(checkpoint_copy)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_a_newer_format_is_refused(checkpoint_copy, name):
    saved = json.loads((checkpoint_copy / name).read_text())
    assert saved["format_version"] == FORMAT_VERSION
    (checkpoint_copy / name).write_text(json.dumps(saved | {"format_version": 99}))
    with pytest.raises(ValueError, match=f"{name} has format version 99.*Upgrade"):
        load_checkpoint(checkpoint_copy)


def test_no_local_path_is_saved(checkpoint, encoder):
    assert not [path.name for path in Path(checkpoint).iterdir() if encoder.encode() in path.read_bytes()]


def test_the_shim_names_the_missing_package(checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphtree_hf", None)
    with pytest.raises(ImportError, match="from a clone of its repository"):
        exec(Path(checkpoint, "graphtree_auto.py").read_text())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_opens_and_saves_again(version, tmp_path):
    """Every release must open these files as they are. Never write them reloaded; add a directory for a new format."""
    directory = Path(__file__).parent / f"format_{version}"
    expected = json.loads((directory / "expected.json").read_text())
    model, report = AutoModelForSequenceClassification.from_pretrained(directory, output_loading_info=True)
    processor = AutoTokenizer.from_pretrained(directory)
    assert not any(report.values())
    assert_close(
        compute_logits(model, processor, expected["texts"]), torch.tensor(expected["logits"]), atol=1e-4, rtol=0
    )
    parsed = model(**processor.pad(expected["parsed"], return_tensors="pt")).logits
    assert_close(parsed, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    assert (model.config.label_pooling, model.config.use_ngram_head) == (version > 1, version > 2)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == FORMAT_VERSION
    reloaded = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert_close(compute_logits(reloaded, processor, expected["texts"]), parsed, atol=1e-4, rtol=0)


@pytest.mark.parametrize("change", [{"label_pooling": True}, {"problem_type": "multi_label_classification"}])
def test_format_1_pools_by_label_when_asked_or_multi_label(change, tmp_path):
    AutoModelForSequenceClassification.from_pretrained(Path(__file__).parent / "format_1", **change).save_pretrained(
        tmp_path
    )
    assert AutoModelForSequenceClassification.from_pretrained(tmp_path).config.uses_label_pooling
