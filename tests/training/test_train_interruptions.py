"""`graphtree train` when it is interrupted, killed, out of disk space or started twice."""

import json
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from datasets import config as datasets_config
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import Trainer

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.training.output_directory import OutputDirectory
from tests.cli.forks import kill_on_call, limit_file_size, start_command
from tests.commands import SETTINGS, TRAINING_FLAGS
from tests.small_encoder import encoder as encoder

COMMAND = "train cases.csv --spacy-model none --num-train-epochs 3 --load-best-model-at-end false --output"


@pytest.fixture
def interrupt_at_step(monkeypatch):
    @contextmanager
    def interrupt(step):
        run_step = Trainer.training_step

        def run_step_or_interrupt(trainer, *args):
            if trainer.state.global_step == step:
                raise KeyboardInterrupt
            return run_step(trainer, *args)

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
            patch.setattr(Trainer, "training_step", run_step_or_interrupt)
            yield

    return interrupt


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()}


def read_model_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def test_a_run_resumes_exactly_without_parsing_and_keeps_users_files(graphtree, interrupt_at_step, monkeypatch):
    graphtree(f"{COMMAND} uninterrupted")
    user_files = {"unfinished/notes.txt", "unfinished/checkpoint-4/notes.txt"}
    Path("out/unfinished/checkpoint-4").mkdir(parents=True)
    for name in user_files:
        Path("out", name).write_text("Mine.")
    with interrupt_at_step(9):
        graphtree(f"{COMMAND} out --save-total-limit 1")
    assert list_files("out/unfinished/checkpoint-4") == {"notes.txt"}
    Path("out/unfinished/checkpoint-12").mkdir()
    Path("out/unfinished/checkpoint-12/trainer_state.json").write_text('{"epo')  # As if killed while saving.

    with pytest.raises(SystemExit, match="unfinished run with seed=42, not seed=1"):
        graphtree(f"{COMMAND} out --seed 1")
    with pytest.raises(SystemExit, match="names no complete checkpoint"):
        graphtree(f"{COMMAND} out --resume-from-checkpoint out/unfinished/checkpoint-12")
    with pytest.raises(SystemExit, match="label_smoothing_factor"):
        graphtree(f"{COMMAND} out --overwrite --label-smoothing-factor 0.1 --set class_weights=balanced")
    monkeypatch.setattr(GraphTreeProcessor, "prepare_documents", None)
    assert "checkpoint-8" in graphtree(f"{COMMAND} out").err
    assert_close(load_file("out/model.safetensors"), load_file("uninterrupted/model.safetensors"), rtol=0, atol=0)
    assert list_files("out") == list_files("uninterrupted") | user_files


def test_a_named_checkpoint_resumes(graphtree, interrupt_at_step):
    with interrupt_at_step(9):
        graphtree(f"{COMMAND} out")
    flag = "--resume-from-checkpoint out/unfinished/checkpoint-4"
    with pytest.raises(SystemExit, match=r"checkpoint-4 was trained with dropout=0\.0, not dropout=0\.5"):
        graphtree(f"{COMMAND} out {flag} --set dropout=0.5")
    assert "Resuming from out/unfinished/checkpoint-4" in graphtree(f"{COMMAND} out {flag}").err
    assert not Path("out/unfinished").exists()


@pytest.mark.parametrize(
    ("prepare", "has_new_model"),
    [
        (partial(kill_on_call, OutputDirectory, "commit_staged_model"), False),
        (partial(kill_on_call, OutputDirectory, "finish"), True),
        (partial(limit_file_size, 20_000), False),
    ],
)
def test_a_run_that_fails_while_saving_finishes_when_repeated(graphtree, prepare, has_new_model):
    command = "train cases.csv --output out --max-steps 1 --token-budget 0"
    graphtree(f"{command} --spacy-model none")
    old_files = read_model_files("out")
    command += " --from-checkpoint out --overwrite --seed 1"
    status = start_command(" ".join([command, "--learning-rate 0.003", *TRAINING_FLAGS]), prepare)()
    assert status == -9 or "Free some disk space" in status
    files = read_model_files("out")
    assert (files != old_files) == has_new_model
    assert json.loads(graphtree(command).out)["validation"]
    assert (read_model_files("out") == files) == has_new_model and list_files("out") == set(old_files)


def test_a_second_run_in_the_same_directory_is_refused(graphtree, encoder):
    command = " ".join([COMMAND, "out", "--encoder", encoder, *SETTINGS, *TRAINING_FLAGS])
    with OutputDirectory("out", overwrite=False).lock():
        assert "Another process is training in out" in start_command(command)()


def test_nothing_but_the_model_is_left_unless_a_cache_is_named(graphtree, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").resolve()))
    monkeypatch.setattr(datasets_config, "HF_DATASETS_CACHE", Path("temporary").resolve())
    command = "train cases.csv --spacy-model none --max-steps 1 --freeze-encoder --token-budget 16 --output"
    graphtree(f"{command} out")
    names = ["README.md", "config.json", "graphtree_auto.py", "model.safetensors", "passage_scorer.safetensors"]
    model_files = {f"out/{name}" for name in [*names, "tokenizer.json", "tokenizer_config.json"]}
    assert list_files(".") == {"cases.csv"} | model_files
    assert not any(b"heard the appeal" in Path(name).read_bytes() for name in model_files)
    graphtree(f"{command} other --cache-dir cache")
    assert list(Path("cache").glob("*.arrow"))


def test_a_run_that_fails_before_its_first_checkpoint_leaves_nothing(graphtree, monkeypatch):
    def fail(*args):
        raise MemoryError

    monkeypatch.setattr(Trainer, "training_step", fail)
    with pytest.raises(SystemExit, match="Out of memory"):
        graphtree(f"{COMMAND} runs/out")
    assert [path.name for path in Path().iterdir()] == ["cases.csv"]
