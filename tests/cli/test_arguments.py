import re
import subprocess
import sys
from dataclasses import fields

import pytest
from transformers import HfArgumentParser

import graphtree_hf
from graphtree_hf.cli import main
from graphtree_hf.cli.arguments import parse_arguments
from graphtree_hf.command_flags import build_training_arguments, read_training_fields
from graphtree_hf.training import GraphTreeArguments
from tests.processes import ROOT


@pytest.mark.parametrize(
    "flags",
    [
        "--freeze-encoder data.csv --output out --use-cpu true --learning-rate 1e-4 --remove-unused-columns false",
        "data.csv --output-dir out --freeze_encoder --use_cpu --learning_rate=0.0001 --no_remove_unused_columns",
        "--output_dir out --use-cpu --no-remove-unused-columns --report-to none data.csv --freeze-encoder=1 "
        "--learning-rate 1e-4",
    ],
)
def test_spellings_of_training_flags(flags):
    args = parse_arguments(["train", *flags.split()])
    arguments = build_training_arguments(GraphTreeArguments, args.training_flags, output_dir=str(args.output))
    assert (args.data, arguments.output_dir, arguments.learning_rate) == ("data.csv", "out", 1e-4)
    assert arguments.freeze_encoder and arguments.use_cpu and not arguments.remove_unused_columns


def test_every_flag_of_hf_argument_parser_takes_the_same_values():
    assert read_training_fields().keys() >= {field.name for field in fields(GraphTreeArguments) if field.init}
    argv, expected = ["train", "data.csv", "--output", "out"], {}
    for action in HfArgumentParser(GraphTreeArguments)._actions:
        if action.dest not in ("help", "output_dir") and action.nargs != 0:
            expected[action.dest] = 2 if action.nargs == "+" else 1
            argv += [word for flag in action.option_strings for word in (flag, *["1"] * expected[action.dest])]
    assert {name: len(values) for name, values in parse_arguments(argv).training_flags.items()} == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data.csv --output out --lerning-rate 1", "unrecognized arguments: --lerning-rate"),
        ("train data.csv --output out --seed x", "--seed: invalid int"),
        ("train data.csv --output out --use-cpu maybe", "one DATA argument, but got 'data.csv' and 'maybe'"),
        ("train --output out", "required: DATA"),
        ("train data.csv --output out --from-checkpoint model --encoder bert", "Remove --encoder"),
        ("train data.csv --output out --from-checkpoint model --spacy-model none", "Remove --spacy-model"),
        ("train data.csv --output out --spacy-model none --benepar-model bundled", "needs a spaCy model"),
        ("train data.csv --output out --max-characters 0", "0 must be at least 1"),
        ("evaluate model data.csv --confusion-matrix matrix.txt", "must end in one of"),
        ("evaluate model data.csv --confusion-matrix a.png --reliability-plot a.png", "are both a.png"),
        ("predict model --top-k 0", "0 must be at least 1"),
        ("predict model --token-budget -1", "-1 must be at least 0"),
        ("predict model --output out.xlsx", "CSV or JSON Lines"),
        ("predict model --encoding utf-9", "not an encoding"),
        ("predict model --overwrite", "needs --output"),
        ("explain model one.txt --top 0", "0 must be at least 1"),
        ("explain model one.txt --top 3 --json", "Remove --top 3"),
    ],
)
def test_invalid_arguments_are_refused_while_parsing(capsys, command, message):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(command.split())
    assert message in capsys.readouterr().err


def test_help_training(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help-training"])
    assert "--warmup" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-m graphtree_hf --help", "explain"),
        ("-m graphtree_hf --version", graphtree_hf.__version__),
        ("{script} train --help", "--freeze-encoder"),
        ("{script} train data.csv --output out --lerning-rate 1", "unrecognized arguments"),
    ],
)
def test_help_and_argument_errors_import_no_slow_library(tmp_path, monkeypatch, command, expected):
    script = tmp_path / "graphtree"
    script.write_text("from graphtree_hf.cli import main\nmain()\n")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    argv = [sys.executable, "-X", "importtime", *command.format(script=script).split()]
    output = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    assert expected in output and not re.search(r"\| +(torch|transformers|numpy)$", output, re.MULTILINE)


@pytest.mark.parametrize(
    "original_argv",
    ["python graphtree.py", "python -m my_package.tool graphtree_hf", "python -m graphtree_hf.experiments"],
)
def test_other_programs_get_the_eager_import(monkeypatch, original_argv):
    words = original_argv.split()
    monkeypatch.setattr("sys.orig_argv", words)
    monkeypatch.setattr("sys.argv", ["-m", *words[3:]] if "-m" in words else words[1:])
    assert not graphtree_hf._is_command_process()


def test_public_names():
    from graphtree_hf import explain, training

    assert callable(explain) and graphtree_hf.training is training and "GraphTreeConfig" in graphtree_hf.__all__
