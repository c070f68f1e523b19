import json
import multiprocessing
import re
import shutil
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import BertModel, Trainer, pipeline

from graphtree_hf import GraphTreeConfig, GraphTreeProcessor
from graphtree_hf.data.labels import Task
from graphtree_hf.experiments.__main__ import main
from graphtree_hf.experiments.comparisons import FULL_READ_SYSTEM
from graphtree_hf.experiments.graphtree_systems import PreviousScoreCallback, search_threshold
from graphtree_hf.experiments.report import format_experiment, read_runs
from graphtree_hf.experiments.runs import Runner
from graphtree_hf.experiments.splits import split_into_folds
from graphtree_hf.experiments.systems import BASELINES, PAPER_RECIPE, VARIANTS
from graphtree_hf.problem_types import SINGLE_LABEL
from graphtree_hf.training import Corpus, feature_cache, load_corpus
from graphtree_hf.training.run import DEFAULT_TOKEN_BUDGET
from tests.builders import LABELS, SMALL, TEXTS
from tests.commands import run_card_snippet
from tests.small_encoder import encoder as encoder

ROWS = [(text + " Yes." * count, LABELS[index % 2]) for index, text in enumerate(TEXTS) for count in range(6)]
WORK_DIRECTORY = Path("runs/experiments")


def write_json_lines(path, rows):
    Path(path).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def experiment(encoder, tmp_path, monkeypatch):
    """A function that runs the command with a tiny model, and returns the runs by system."""
    monkeypatch.chdir(tmp_path)
    write_json_lines("single.jsonl", [{"text": text, "label": label} for text, label in ROWS])
    write_json_lines(
        "multi.jsonl", [{"text": text, "labels": [label] + ["court"] * ("court" in text)} for text, label in ROWS]
    )
    shared_flags = ["--name", "small", "--encoder", encoder, "--use-cpu", "--num-train-epochs", "1"]
    shared_flags += [f"--set={name}={value}" for name, value in SMALL.items()]

    def run_experiment(flags):
        main([*flags.split(), *shared_flags])
        return read_runs(Path("results"))["small"]

    return run_experiment


def test_a_repeated_command_executes_no_run_again(experiment, monkeypatch):
    Path("page.md").write_text("Before\n<!-- small -->\nold\n<!-- end -->\nAfter\n")
    variants = ["graphtree", "keep-all", "paper-recipe"]
    systems = " ".join([*variants, *BASELINES])
    flags = f"single.jsonl --freeze-encoder --seeds 0 --cards . --page page.md --systems {systems}"
    runs = experiment(flags)
    first = {system: each[0] for system, each in runs.items()}
    assert set(runs) == {*variants, *BASELINES}
    assert first["tfidf"]["test"]["accuracy"] == first["ngram-svm"]["test"]["accuracy"] == 1
    assert first["keep-all"]["kept"] == 1 and 0.05 <= first["paper-recipe"]["threshold"] <= 0.5
    for system in variants:
        has_head = system == "graphtree"
        assert set(first[system]["part_scores"]["test"]) == {"network"} | (
            {"ngram_head", "combined"} if has_head else set()
        )
        assert first[system]["token_budget"] == ((DEFAULT_TOKEN_BUDGET or None) if has_head else None)
    tables = format_experiment(runs)
    assert all(f"| {title}" in tables for title in ("Network alone", "Calibration error", "Training, s", "Prediction"))
    assert Path("page.md").read_text() == f"Before\n<!-- small -->\n{tables}\n<!-- end -->\nAfter\n"
    assert Path("kept.png").exists() and "model-index" in Path("small.md").read_text()
    assert run_card_snippet("small.md")[0]["label"] in LABELS
    weight_directories = {path.parent for path in WORK_DIRECTORY.rglob("*.safetensors")}
    assert weight_directories == {WORK_DIRECTORY / "models/small/graphtree-seed0"}

    monkeypatch.setattr(Trainer, "train", None)
    assert experiment(flags) == runs
    with pytest.raises(FileExistsError, match="other data or settings"):
        experiment(f"{flags} --weight-decay 0.5")
    monkeypatch.setattr(GraphTreeConfig, "__init__", partialmethod(GraphTreeConfig.__init__, num_passes=7))
    with pytest.raises(FileExistsError, match=r"graphtree-seed0.*other data or settings"):
        experiment(flags)


@pytest.mark.parametrize("system", VARIANTS)
def test_each_system_has_a_valid_config(system):
    run = Runner("encoder", {}, {}, WORK_DIRECTORY).plan_run(system, Corpus("empty", Task(SINGLE_LABEL, LABELS), {}), 0)
    assert GraphTreeConfig(**run.config).use_ngram_head == (system in ("graphtree", "first-tokens"))


def test_saved_logits_and_models_agree(experiment):
    experiment(
        "single.jsonl --seeds 0 --token-budget 16 --set sentence_pooling=mean "
        "--save-models models --systems graphtree first-tokens"
    )
    corpus = load_corpus("single.jsonl").splits["train"]
    texts = dict(zip(map(str, corpus.ids), corpus.texts, strict=True))
    for system in ("graphtree", "first-tokens"):
        arrays = np.load(WORK_DIRECTORY / "logits" / "small" / f"{system}-seed0.npz")
        assert {"validation_network", "validation_ngram", "test_targets"} <= set(arrays)
        classify = pipeline("text-classification", f"models/small/{system}-seed0")
        scores = [each["score"] for each in classify([texts[name] for name in arrays["test_ids"]])]
        np.testing.assert_allclose(scores, torch.tensor(arrays["test_logits"]).softmax(1).amax(1), atol=1e-4)
    processor = GraphTreeProcessor.from_pretrained("models/small/first-tokens-seed0")
    text = "It is the hour. " * 9 + TEXTS[0]
    assert processor.decode(processor(text)["input_ids"][1:5]) == "it is the hour"


def test_the_network_of_a_full_read_is_the_model_without_the_head(experiment):
    experiment(f"single.jsonl --freeze-encoder --seeds 0 --systems no-ngram-head {FULL_READ_SYSTEM}")
    alone, with_head = (
        np.load(WORK_DIRECTORY / "logits" / "small" / f"{system}-seed0.npz")["test_network"]
        for system in ("no-ngram-head", FULL_READ_SYSTEM)
    )
    np.testing.assert_allclose(alone, with_head, atol=1e-6)


def test_fine_tuned_multi_label_cross_validation(experiment, encoder):
    runs = experiment(
        f"multi.jsonl --folds 2 --search-threshold --set sentence_pooling=mean "
        f"--systems no-ngram-head tfidf chunks {encoder}"
    )
    tables = format_experiment(runs)
    assert [len(each) for each in runs.values()] == [2] * 4 and " ± " in tables
    assert "Encoder:" in tables and "Encoder:" not in format_experiment(
        {name: runs[name] for name in ("tfidf", encoder)}
    )
    searched = runs["no-ngram-head"]
    for run in searched:
        assert run["threshold_search"][str(run["threshold"])] == max(run["threshold_search"].values())
    (row,) = tables.split("| System | τ = 0 | τ = 0.25 |")[1].split("\n\n")[0].splitlines()[2:]
    system, at_zero, *_, chosen = row.strip("| ").split(" | ")
    assert system == "`no-ngram-head`"
    assert at_zero.startswith(f"{50 * sum(run['threshold_search']['0.0'] for run in searched):.1f} ± ")
    assert list(map(float, chosen.split(", "))) == [run["threshold"] for run in searched]


def test_validation_only_uses_the_corpus_own_split_and_never_scores_test(experiment):
    Path("corpus").mkdir()
    for name, rows in {"train": ROWS[1::2], "validation": ROWS[::2]}.items():
        write_json_lines(f"corpus/{name}.jsonl", [{"text": text, "label": label} for text, label in rows])
    runs = experiment("corpus --validation-only --seeds 0 --systems tfidf")
    assert "test" not in runs["tfidf"][0]
    assert "12 train, 12 validation. Scores are on validation." in format_experiment(runs)


def test_a_system_takes_settings_of_its_own(experiment):
    changed = "keep-all+selection_threshold=0.5+num_train_epochs=2+token_budget=32"
    runs = experiment(f"single.jsonl --freeze-encoder --seeds 0 --systems chunks+window_size=16 {changed}")
    assert [runs[changed][0][name] for name in ("threshold", "epochs", "token_budget")] == [0.5, 2, 32]
    assert re.findall(r"\| `(.*)`", format_experiment(runs))[:2] == [changed, "chunks+window_size=16"]
    for system, message in {
        "cut+dropout=0.3": "cut has no setting dropout",
        "graphtree+drop_out=0.3": "graphtree has no setting drop_out",
        "first-tokens+token_budget=0": "needs a token budget",
        "graphtree+seed=4": "Pass --seeds",
        "graphtree+freeze_encoder=true": "Pass --freeze-encoder",
    }.items():
        with pytest.raises(ValueError, match=message):
            experiment(f"single.jsonl --seeds 0 --systems tfidf {system}")
    assert "tfidf" not in read_runs(Path("results"))["small"]


def test_baselines_train_in_float32_without_attention_dropout(experiment, encoder, monkeypatch):
    shutil.copytree(encoder, "other")
    dropout = {"attention_probs_dropout_prob": 0.1, "hidden_dropout_prob": 0.1}
    BertModel.from_pretrained(encoder, dtype=torch.bfloat16, **dropout).save_pretrained("other")
    trainers = []
    monkeypatch.setattr(Trainer, "train", lambda self, **_: trainers.append(self))
    experiment("single.jsonl --seeds 0 --learning-rate 0.125 --new-layers-learning-rate 0.25 --systems other")
    (trainer,) = trainers
    model = trainer.model.classifier
    assert [getattr(model.config, name) for name in dropout] == [0, 0.1] and model.dtype == torch.float32
    rates = {
        parameter: group["lr"] for group in trainer.create_optimizer().param_groups for parameter in group["params"]
    }
    assert (rates[model.bert.pooler.dense.weight], rates[model.classifier.weight]) == (0.125, 0.25)


def test_the_table_merges_commands_that_differ_in_seeds(experiment):
    experiment("single.jsonl --seeds 1 --systems tfidf")
    (command,) = (
        format_experiment(experiment("single.jsonl --systems tfidf --seeds 0")).split("```")[1].splitlines()[1:]
    )
    assert command.endswith("dropout=0.0 --seeds 0 1 --systems tfidf")


def test_each_document_is_tested_once(experiment):
    corpus = load_corpus("multi.jsonl")
    folds = list(split_into_folds(corpus, 4))
    assert sorted(name for fold in folds for name in fold.splits["test"].ids) == sorted(corpus.splits["train"].ids)
    assert not any(fold.remove_overlaps().excluded_counts for fold in folds)


def test_folds_without_a_budget_share_parses_and_vectors(experiment):
    runs = experiment("single.jsonl --folds 2 --freeze-encoder --set sentence_pooling=mean --systems no-gat one-pass")
    assert [len(each) for each in runs.values()] == [2, 2]
    assert len(list((WORK_DIRECTORY / "cache").glob("*.arrow"))) == 2
    documents = load_corpus("single.jsonl").splits["train"]
    targets = dict(zip(map(str, documents.ids), documents.targets, strict=True))
    arrays = np.load(WORK_DIRECTORY / "logits" / "small" / "no-gat-fold1.npz")
    is_correct = arrays["test_logits"].argmax(1) == [targets[name] for name in arrays["test_ids"]]
    assert is_correct.mean() == pytest.approx(runs["no-gat"][1]["test"]["accuracy"])


def test_concurrent_processes_parse_each_split_once_and_execute_each_run_once(experiment, monkeypatch):
    def log_calls(function, name):
        def wrapper(*args, **kwargs):
            with Path("calls.log").open("a") as file:
                file.write(f"{name}\n")
            return function(*args, **kwargs)

        return wrapper

    compute_columns = feature_cache._compute_columns
    monkeypatch.setattr(Runner, "execute_run", log_calls(Runner.execute_run, "run"))
    monkeypatch.setattr(
        feature_cache,
        "_compute_columns",
        lambda dataset, function, *args, **kwargs: compute_columns(
            dataset, log_calls(function, "parse"), *args, **kwargs
        ),
    )
    flags = "single.jsonl --seeds 0 1 --systems no-trees-mean"
    processes = [multiprocessing.get_context("fork").Process(target=experiment, args=(flags,)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert sorted(Path("calls.log").read_text().split()) == ["parse"] * 3 + ["run"] * 2


def test_threshold_search_is_coarse_then_fine():
    best, scores = search_threshold(lambda threshold: -abs(threshold - 0.23))
    assert best == 0.23 and len(scores) == 21 + 8


def test_the_paper_schedule_compares_with_the_previous_epoch():
    optimizer = torch.optim.Adagrad([torch.zeros(1, requires_grad=True)], lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", **PAPER_RECIPE["lr_scheduler_kwargs"])
    args, state, rates = SimpleNamespace(metric_for_best_model="accuracy"), SimpleNamespace(log_history=[]), []
    for accuracy in (0.9, 0.6, 0.7, 0.7):
        PreviousScoreCallback().on_epoch_begin(args, state, None, lr_scheduler=scheduler)
        state.log_history.append({"eval_accuracy": accuracy})
        scheduler.step(accuracy)
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([0.1, 0.02, 0.02, 0.02])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "pass DATA"),
        ("data --folds 1", "at least 2"),
        ("data --max-train -5", "at least 1"),
        ("data --systems tfidf --cards cards", "Add it to --systems"),
    ],
)
def test_invalid_arguments_are_refused(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert message in capsys.readouterr().err
