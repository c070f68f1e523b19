"""Fixtures and functions that run the `graphtree` command in the test process."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest

from graphtree_hf.cli import main
from tests.builders import LABELS, SMALL, TEXTS

SETTINGS = [f"--set={name}={value}" for name, value in SMALL.items()]
TRAINING_FLAGS = shlex.split("--new-layers-learning-rate 0.01 --per-device-train-batch-size 4 --use-cpu true")
ROWS = [(text + " Yes." * count, index % 2) for index, text in enumerate(TEXTS) for count in range(5)]


def write_table(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def parse_json_lines(output):
    return [json.loads(line) for line in output.out.splitlines()]


def run_card_snippet(card_path, text="A document of any length."):
    snippet = re.search(r"```python\n(.*?)```", Path(card_path).read_text(), re.DOTALL)[1]
    printed = []
    exec(snippet.replace('"A document of any length."', repr(text)), {"print": printed.append})
    return printed[0]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains `ROWS` as cases.csv."""
    monkeypatch.chdir(tmp_path)
    write_table("cases.csv", ["text", "label"], [(text, LABELS[label]) for text, label in ROWS])
    return tmp_path


@pytest.fixture
def graphtree(capsys, encoder, working_directory):
    """A function that runs a command line and returns its captured output. `train` gets a tiny model."""

    def run_command(command):
        argv = shlex.split(command)
        if argv[0] == "train":
            uses_checkpoint = "--from-checkpoint" in argv
            argv[1:1] = TRAINING_FLAGS if uses_checkpoint else ["--encoder", encoder, *SETTINGS, *TRAINING_FLAGS]
            argv[1:1] = [] if "--freeze-encoder" in argv else ["--learning-rate", "0.003"]
        capsys.readouterr()
        main(argv)
        return capsys.readouterr()

    return run_command
