import json
import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
from safetensors import SafetensorError

from graphtree_hf.cli import main
from graphtree_hf.inference.training_data import compute_data_digests
from graphtree_hf.training import GraphTreeArguments
from graphtree_hf.training.summary import RunSummary
from tests.builders import TEXTS
from tests.cli.forks import kill_on_call, limit_file_size, start_command
from tests.commands import ROWS, write_table

GENERATED_FILE_COMMANDS = [
    ("explain {} one.txt --html", "page.html"),
    ("evaluate {} cases.csv --confusion-matrix", "matrix.png"),
    ("evaluate {} cases.csv --confusion-matrix", "matrix.pdf"),
    ("evaluate {} cases.csv --reliability-plot", "reliability.svg"),
]


@pytest.fixture
def train_mock(monkeypatch):
    mock = Mock()
    mock.return_value.execute.return_value = RunSummary([], {}, {}, [], {}, {}, None, {}, [])
    monkeypatch.setattr("graphtree_hf.cli.train.TrainingRun", mock)
    return mock


def test_evaluate_reports_training_data_calibration_and_coverage(graphtree, checkpoint):
    texts = [text for text, _ in ROWS]
    config_path = shutil.copytree(checkpoint, Path("model")) / "config.json"
    digests = {"training_data_digests": compute_data_digests(texts[4:], texts[:4])}
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | digests))
    text = graphtree("evaluate model cases.csv").out
    assert "Warning: These documents are the model's training data" in text and "calibration_error" in text
    assert re.search(r"min confidence +coverage +accuracy +documents\n +0\.\d+ +100\.0%", text)
    result = json.loads(graphtree("evaluate model cases.csv --json").out)
    assert result["training_data"] == "train_and_validation" and result["coverage"][0]["accuracy"] == result["accuracy"]

    Path("edited").mkdir()
    write_table("edited/train.csv", ["text", "label"], [(text, "law") for text in [*texts[1:], "A new row."]])
    result = json.loads(graphtree("evaluate model edited --split train --json").out)
    assert result["training_data"] == "partial" and "overstate" in result["warnings"][0]

    write_table("new.csv", ["text", "label"], [(text + " No.", "law") for text in TEXTS])
    result = json.loads(graphtree("evaluate model new.csv --json").out)
    assert result["training_data"] is None and result["warnings"] == []


def test_explain(graphtree, checkpoint):
    Path("one.txt").write_bytes(b"\xef\xbb\xbf" + TEXTS[1].replace("\n", "\r\n").encode())
    assert "of 3 sentences" in graphtree(f"explain {checkpoint} one.txt --html page.html").out
    assert "warm" in Path("page.html").read_text()
    assert json.loads(graphtree(f"explain {checkpoint} one.txt --json").out)["sentences"][2]["text"] == "Serve warm."


@pytest.mark.parametrize(("command", "name"), GENERATED_FILE_COMMANDS)
def test_only_a_generated_file_is_replaced_without_overwrite(graphtree, checkpoint, command, name):
    Path("one.txt").write_text(TEXTS[1])
    path, command = Path(name), f"{command.format(checkpoint)} {name}"
    path.write_text("my own file")
    with pytest.raises(SystemExit, match="graphtree did not write it"):
        graphtree(command)
    assert path.read_text() == "my own file"
    graphtree(f"{command} --overwrite")
    inode = path.stat().st_ino
    graphtree(command)
    assert path.stat().st_ino != inode and path.stat().st_size > 1000


@pytest.mark.parametrize(("command", "name"), GENERATED_FILE_COMMANDS[:2])
def test_a_failed_write_keeps_the_old_file(working_directory, checkpoint, command, name):
    Path("one.txt").write_text(TEXTS[1])
    Path(name).write_text("old")
    command = f"{command.format(checkpoint)} {name} --overwrite"
    assert "Free some disk space" in start_command(command, partial(limit_file_size, 2000))()
    assert sorted(path.name for path in Path().iterdir()) == sorted(["cases.csv", "one.txt", name])
    assert start_command(command, partial(kill_on_call, os, "fsync"))() == -signal.SIGKILL
    assert Path(name).read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"processor_settings": {}}),
        ("--spacy-model none", {"processor_settings": {"spacy_model": None, "benepar_model": None}}),
        ("--max-characters 999", {"processor_settings": {"max_characters": 999}}),
        ("--set class_weights=balanced", {"processor_settings": {}, "class_weights": "balanced"}),
        ("--from-checkpoint {}", {"processor_settings": {}, "from_checkpoint": "{}"}),
    ],
)
def test_train_passes_only_what_is_given(working_directory, checkpoint, train_mock, flags, expected):
    main(f"train cases.csv --output out {flags.format(checkpoint)}".split())
    expected = {name: checkpoint if value == "{}" else value for name, value in expected.items()}
    assert train_mock.call_args.kwargs == {"overwrite": False, **expected}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", True), ("--fp16 false", True), ("--bf16 false", None), ("--fp16", None), ("--use-cpu", None)],
)
def test_train_defaults_to_bf16_on_a_gpu_that_supports_it(working_directory, train_mock, monkeypatch, flags, expected):
    build_arguments = Mock(return_value=GraphTreeArguments("out", use_cpu=True))
    monkeypatch.setattr("graphtree_hf.training.run_arguments.has_native_bf16", lambda device: True)
    monkeypatch.setattr("graphtree_hf.training.run_arguments.build_training_arguments", build_arguments)
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION", raising=False)
    main(f"train cases.csv --output out {flags}".split())
    assert build_arguments.call_args.kwargs.get("bf16") == expected


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (FloatingPointError("The loss is NaN at step 3."), "The loss is NaN at step 3."),
        (SafetensorError("I/O error: No space left on device (os error 28)"), "Free some disk space"),
        (RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 64 vs 0"), "Free some disk space"),
    ],
)
def test_a_failed_run_ends_in_one_line(graphtree, train_mock, error, message):
    train_mock.side_effect = error
    with pytest.raises(SystemExit, match=f"^graphtree train: .*{message}"):
        graphtree("train cases.csv --output out")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train cases.csv --output out --text-column Body", 'has no column "Body"'),
        ("train missing.csv --output out", "missing.csv does not exist"),
        ("train cases.csv --output out --set drop_out=0", "no such field. Did you mean dropout"),
        ("train cases.csv --output out --set label_thresholds=[0.5,0.5]", "training sets that field"),
        ("train cases.csv --output out --set problem_type=regression", "Pass --task"),
        ("train cases.csv --output out --set class_weights=even", "must be balanced"),
        ("train cases.csv --output out --set use_dependency_tree=no", "use_dependency_tree.*bool"),
        ("train cases.csv --output out --max-characters 50", r"\b50\b"),
        ("evaluate {} odd.csv", r'unknown label "\\x1b\[2Jx"'),
        ("evaluate nowhere cases.csv", "nowhere is not a checkpoint"),
        ("evaluate {} cases.csv --reliability-plot missing/plot.png", "missing does not exist"),
        ("predict {} cases.csv missing.txt --output out", "missing.txt does not exist"),
        ("predict {} cases.csv --token-budget 64", "n-gram head, and .* has none"),
        ("predict {} cases.csv --device gpu", "device gpu cannot be used"),
        ("predict {} cases.csv --output odd.csv", "already exists"),
        ("predict {} cases.csv --output cases.csv --overwrite", "also an input"),
        ("predict {} . --output out", "also an input"),
        ("predict {} cases.csv --output .", "is a directory"),
        ("explain {} cases.csv", "several documents"),
        ("explain {} blank.txt", "empty|blank"),
        ("explain {} blank.txt --html blank.txt --overwrite", "also an input"),
    ],
)
def test_errors_are_one_line(graphtree, checkpoint, command, message):
    write_table("odd.csv", ["text", "label"], [("Text.", "\x1b[2Jx")])
    Path("blank.txt").write_text(" \n")
    with pytest.raises(SystemExit, match=message) as exit_info:
        graphtree(command.format(checkpoint))
    assert exit_info.value.code.isprintable() and not list(Path().glob("out*"))
