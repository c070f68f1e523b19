import json
import re
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.testing import assert_close
from transformers import BertModel

from graphtree_hf import GraphTreeConfig, GraphTreeProcessor, training
from graphtree_hf.data.errors import DataError
from graphtree_hf.parsing.parsers import Parsers
from graphtree_hf.training.model_setup import check_corpus, match_trees_and_parsers
from graphtree_hf.training.run import DEFAULT_TOKEN_BUDGET
from tests.builders import LABELS, SMALL, TEXTS
from tests.commands import ROWS, SETTINGS, parse_json_lines, run_card_snippet, write_table
from tests.processes import build_accelerate_command, run_python
from tests.small_encoder import encoder as encoder

TRAIN_WITHOUT_PARSERS = "train --spacy-model none"
CHINESE_ROWS = [("法院审理了上诉案件。" * count, LABELS[count % 2]) for count in range(1, 13)]


def test_train_then_evaluate_and_overwrite(graphtree):
    output = graphtree("train cases.csv --output runs/out --num-train-epochs 4")
    result = json.loads(output.out)
    assert result["validation"]["accuracy"] == 1 and result["token_budget"] == (DEFAULT_TOKEN_BUDGET or None)
    assert 'Task: single-label, 2 labels: "food", "law"' in output.err and "16 train, 4 validation" in output.err
    assert json.loads(graphtree("evaluate runs/out cases.csv --json").out)["training_data"] == "train_and_validation"

    card = ModelCard.load("runs/out/README.md")
    results = {(each.dataset_split, each.metric_type): each for each in card.data.eval_results}
    assert (
        results["validation", "accuracy"].metric_value == 1 and "tuned" in results["validation", "accuracy"].metric_name
    )
    assert all(part in card.text for part in ("food; law", "en_core_web_sm", "benepar", "cases.csv", "Token budget"))
    assert str(Path.cwd().parent) not in card.content and not re.search("logit_bias|sub_configs", card.text)
    assert run_card_snippet("runs/out/README.md", TEXTS[0])[0]["label"] == "law"

    with pytest.raises(SystemExit, match=r"out already exists.*--overwrite"):
        graphtree("train cases.csv --output runs/out")
    graphtree(f"{TRAIN_WITHOUT_PARSERS} cases.csv --output runs/out --overwrite --max-steps 1 --eval-strategy no")
    assert not list(Path("runs/out").glob("*_parser.safetensors"))
    assert GraphTreeConfig.from_pretrained("runs/out").sentence_pooling == "mean"


def test_the_summary_is_in_the_terminal_the_json_and_the_card(graphtree):
    Path("data").mkdir()
    train_rows = [(text, LABELS[label]) for text, label in ROWS] + [("Kick the ball.", "sport | *x*"), (" ", "law")]
    write_table("data/train.csv", ["text", "label"], train_rows)
    write_table("data/test.csv", ["text", "label"], [train_rows[0], ("The court sat.", "law"), ("Bake it.", "food")])
    output = graphtree(f"{TRAIN_WITHOUT_PARSERS} data --output out --max-steps 2 --set class_weights=balanced")
    result, card = json.loads(output.out), ModelCard.load("out/README.md").text
    assert (result["excluded_counts"], result["skipped_counts"]) == ({"test": 1}, {"train": 1})
    assert result["label_counts"]["train"] == {"food": 8, "law": 8, "sport | *x*": 1}
    assert result["test"] == result["part_scores"]["test"]["combined"]
    assert re.search(r"\nlaw +8 +2 +1\n", output.err) and r"| sport \| \*x\* | 1 | 0 | 0 |" in card
    for part, title in {"ngram_head": "n-gram head alone", "network": "network alone", "combined": "both"}.items():
        error = result["part_scores"]["test"][part]["calibration_error"]
        assert all(re.search(rf"test, {title} .* {error:.4f}", text) for text in (output.err, card))
    for note in (
        "Rare labels",
        "the same text: 1 of test",
        "unlabelled: 1 of train",
        "Validation scores are optimistic",
    ):
        assert note in output.err and note in card
    assert GraphTreeConfig.from_pretrained("out").class_weights == pytest.approx([17 / 24, 17 / 24, 17 / 3])


def test_the_multi_label_snippet_applies_the_fitted_thresholds(graphtree):
    write_table("flags.csv", ["text", "food", "court"], [(text, label, int("court" in text)) for text, label in ROWS])
    graphtree(f"{TRAIN_WITHOUT_PARSERS} flags.csv --num-train-epochs 4 --output out")
    (prediction, *_) = parse_json_lines(graphtree("predict out flags.csv"))
    assert [each["label"] for each in run_card_snippet("out/README.md", TEXTS[0])] == prediction["labels"] == ["court"]
    GraphTreeConfig.from_pretrained("out", label_thresholds=[0, 1]).save_pretrained("out")
    assert [each["label"] for each in run_card_snippet("out/README.md", TEXTS[0])] == ["food"]


def test_regression_in_the_labels_own_unit(graphtree):
    write_table("prices.csv", ["text", "label"], [(text, 5000.5 + 1000 * label) for text, label in ROWS])
    output = graphtree(f"{TRAIN_WITHOUT_PARSERS} prices.csv --output out --num-train-epochs 6")
    assert json.loads(output.out)["validation"]["r2"] > 0.8
    assert run_card_snippet("out/README.md", TEXTS[1])[0]["score"] == pytest.approx(6000.5, abs=300)


def test_a_frozen_encoder_reads_each_document_once(graphtree, encoder, monkeypatch):
    token_counts, forward = [], BertModel.forward

    def count_tokens(*args, **kwargs):
        token_counts.append(kwargs["input_ids"].numel())
        return forward(*args, **kwargs)

    monkeypatch.setattr(BertModel, "forward", count_tokens)
    graphtree(f"{TRAIN_WITHOUT_PARSERS} --freeze-encoder cases.csv --output-dir short --num-train-epochs 1")
    first_run_count = sum(token_counts)
    graphtree(f"{TRAIN_WITHOUT_PARSERS} cases.csv --output long --freeze-encoder --num-train-epochs 3")
    assert sum(token_counts) == 2 * first_run_count
    name = "encoder.layer.0.output.dense.weight"
    expected = load_file(f"{encoder}/model.safetensors")[name]
    assert_close(load_file("long/model.safetensors")[f"graphtree.encoder.{name}"], expected)


def test_continued_training_keeps_labels_weights_and_budget(graphtree):
    graphtree(f"{TRAIN_WITHOUT_PARSERS} cases.csv --output old --max-steps 2 --token-budget 48")
    rows = [(f"{text} No.", "Law" if label == 0 else "baking") for text, label in ROWS]
    write_table("new.csv", ["text", "label"], rows)
    flags = "--from-checkpoint old --max-steps 1 --learning-rate 0 --new-layers-learning-rate 0"
    result = json.loads(graphtree(f"train new.csv --output new {flags}").out)
    assert result["label_counts"]["train"] == {"food": 0, "law": 8, "baking": 8} and result["token_budget"] == 48
    assert any("not held out" in note for note in result["notes"])
    old, new = (load_file(f"{name}/model.safetensors")["classifier.weight"] for name in ("old", "new"))
    assert len(new) == 3 and torch.equal(new[:2], old)
    assert len(GraphTreeConfig.from_pretrained("new").training_data_digests["train"]) == 2
    assert json.loads(graphtree(f"train new.csv --output whole {flags} --token-budget 0").out)["token_budget"] is None
    with pytest.raises(SystemExit, match="hidden_size=24 does not fit the weights of old"):
        graphtree(f"train new.csv --output other {flags} --set hidden_size=24")


def test_the_function_returns_scores_and_the_papers_model_has_no_budget(working_directory, encoder):
    args = training.GraphTreeArguments("out", max_steps=1, use_cpu=True)
    settings = SMALL | {"use_ngram_head": False, "sentence_pooling": "mean"}
    scores = training.train(training.load_corpus("cases.csv"), args, encoder, **settings)
    assert list(scores) == ["validation"] and 0 <= scores["validation"]["accuracy"] <= 1
    processor = GraphTreeProcessor.from_pretrained("out")
    assert processor.token_budget is None and processor.parser_digests == {} and args.output_dir == "out"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, {}),
        ({"use_constituency_tree": False}, {"benepar_model": None}),
        ({"sentence_pooling": "cls"}, {"spacy_model": None, "benepar_model": None}),
        ({"use_constituency_tree": False, "use_dependency_tree": False}, {"spacy_model": None, "benepar_model": None}),
    ],
)
def test_only_the_parsers_of_the_models_trees_are_loaded(config, expected):
    assert match_trees_and_parsers(config, {})[1] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--do-train false", "do_train=False is not supported"),
        ("--do-predict", "no labelled test split"),
        ("--save-only-model", "save_only_model=True is not supported"),
        ("--dataloader-drop-last", "scores every validation document"),
        ("--remove-unused-columns false", "remove_unused_columns=False"),
        ("--save-steps 5", "save_steps=5.* needs --save-strategy steps"),
        ("--eval-strategy no --metric-for-best-model macro_f1", "needs --eval-strategy"),
        ("--save-strategy no --metric-for-best-model macro_f1", "needs --load-best-model-at-end"),
        ("--metric-for-best-model auc", "'auc' is not one of"),
        ("--hub-token hf_secret", "hub_token=<HUB_TOKEN> needs --push-to-hub"),
        ("--push-to-hub --hub-strategy all_checkpoints", "only the final model is pushed"),
        ("--freeze-encoder --learning-rate 0.1", "Pass --new-layers-learning-rate"),
        ("--freeze-encoder --gradient-checkpointing", "needs a trainable encoder"),
        ("--resume-from-checkpoint true", "names no complete checkpoint"),
        ("--token-budget 3", "token_budget=3 must be"),
        ("--set sentence_pooling=trees", "needs a parser, but --spacy-model is none"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused_before_parsing(graphtree, monkeypatch, flags, message):
    monkeypatch.setattr(GraphTreeProcessor, "prepare_documents", None)
    with pytest.raises(SystemExit, match=message):
        graphtree(f"{TRAIN_WITHOUT_PARSERS} cases.csv --output out {flags}")
    assert not Path("out").exists()


def test_a_corpus_of_unknown_tokens_is_refused(graphtree):
    write_table("chinese.csv", ["text", "label"], CHINESE_ROWS)
    with pytest.raises(SystemExit, match=r"tokens of chinese\.csv are unknown.*--encoder.*--spacy-model"):
        graphtree(f"{TRAIN_WITHOUT_PARSERS} chinese.csv --output out")

    tokens = [*pre_tokenizers.ByteLevel.alphabet(), "<unk>"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    processor = GraphTreeProcessor(Parsers(None, None), tokenizer_object=tokenizer, unk_token="<unk>")
    check_corpus(training.load_corpus("cases.csv"), processor, "bytes")
    with pytest.raises(DataError, match="unknown to bytes"):
        check_corpus(training.load_corpus("chinese.csv"), processor, "bytes")


def test_under_accelerate_launch(encoder, working_directory):
    flags = ["--output", "out", "--encoder", encoder, "--use-cpu", "--max-steps", "2", "--freeze-encoder", *SETTINGS]
    output = run_python(
        *build_accelerate_command(), "-m", "graphtree_hf", *TRAIN_WITHOUT_PARSERS.split(), "cases.csv", *flags
    )
    assert json.loads(output)["labels"] == ["food", "law"]
    assert Path("out/model.safetensors").exists() and not Path("out/unfinished").exists()


def test_an_unfinished_run_of_the_first_release_is_not_discarded(graphtree):
    Path("out/unfinished/checkpoint-4").mkdir(parents=True)
    for name in ("run.txt", "checkpoint-4/model.safetensors"):
        Path("out/unfinished", name).write_text("0")
    with pytest.raises(SystemExit, match=r"unfinished run of release 0\.1\.0"):
        graphtree(f"{TRAIN_WITHOUT_PARSERS} cases.csv --output out")
    assert Path("out/unfinished/checkpoint-4/model.safetensors").exists()
