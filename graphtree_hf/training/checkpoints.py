"""Mark, find and remove the checkpoints of a run. A user's own files among them are never deleted."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelerate.utils import wait_for_everyone
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments

from ..atomic_files import write_atomically
from ..checkpoint_format import SHIM_MODULE
from ..processing_graphtree import FILE_NAMES
from .run_identity import RunIdentity

IDENTITY_FILE = "graphtree_run.json"
"""Written last and removed first, so a checkpoint that has it is complete."""
MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-[0-9]*-of-[0-9]*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    f"{SHIM_MODULE}.py",
    *FILE_NAMES.values(),
)
"""Glob patterns for everything that saving a model and its processor writes."""
TEMPORARY_FILES = (".graphtree-*", ".tmp??????")
"""What `write_atomically` and safetensors leave if the process is killed."""
TRAINER_FILES = (
    "trainer_state.json",
    "training_args.bin",
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
    "rng_state.pth",
    "rng_state_[0-9]*.pth",
)
SHARDED_TRAINER_FILES = ("pytorch_model_fsdp*", "optimizer.bin", "optimizer_0", "global_step[0-9]*", "zero_to_fp32.py")
"""Those of FSDP and DeepSpeed. Some are directories."""


def remove_files(directory: Path, patterns: Iterable[str]) -> None:
    """Remove the entries of `directory` that match the glob `patterns`, and `directory` itself if it is then empty."""
    for path in [path for pattern in patterns for path in directory.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()


def flush_files(directory: Path) -> None:
    """Make the files in `directory` survive a power failure."""
    for path in directory.iterdir():
        if path.is_file() and os.access(path, os.W_OK):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def list_checkpoints(directory: Path) -> dict[int, Path]:
    """Return the checkpoint directories, complete or not, by step in ascending order."""
    matches = ((re.fullmatch(r"checkpoint-(\d+)", path.name), path) for path in directory.glob("checkpoint-*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match and path.is_dir()))


def read_checkpoint_identity(checkpoint: Path) -> RunIdentity | None:
    """Return the identity of the run that saved `checkpoint`, or `None` if the checkpoint is incomplete."""
    path = checkpoint / IDENTITY_FILE
    return json.loads(path.read_bytes()) if path.is_file() else None


def find_last_checkpoint(directory: Path) -> Path | None:
    return next(filter(read_checkpoint_identity, reversed(list_checkpoints(directory).values())), None)


def remove_checkpoint(checkpoint: Path) -> None:
    remove_files(checkpoint, (IDENTITY_FILE, *MODEL_FILES, *TRAINER_FILES, *SHARDED_TRAINER_FILES, *TEMPORARY_FILES))


class CheckpointCallback(TrainerCallback):
    """Record the run's identity in each checkpoint, and apply `save_total_limit`."""

    def __init__(self, identity: RunIdentity, save_total_limit: int | None) -> None:
        self.identity, self.save_total_limit = identity, save_total_limit

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        """Remove the checkpoints that this run replaces. By now its arguments and data have passed every check."""
        if state.is_world_process_zero:
            for step, checkpoint in list_checkpoints(Path(args.output_dir)).items():
                if step > state.global_step or read_checkpoint_identity(checkpoint) != self.identity:
                    remove_checkpoint(checkpoint)
        wait_for_everyone()

    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        wait_for_everyone()
        if not state.is_world_process_zero:
            return
        checkpoints = list_checkpoints(Path(args.output_dir))
        flush_files(checkpoints[state.global_step])
        with write_atomically(checkpoints[state.global_step] / IDENTITY_FILE) as path:
            path.write_text(json.dumps(self.identity), encoding="utf-8")
        if self.save_total_limit and self.save_total_limit > 0:
            required = {state.global_step, state.best_global_step} & checkpoints.keys()
            others = [step for step in reversed(checkpoints) if step not in required and step < state.global_step]
            for step in others[max(self.save_total_limit - len(required), 0) :]:
                remove_checkpoint(checkpoints[step])


def manage_checkpoints(trainer: Trainer, identity: RunIdentity) -> None:
    """Replace the checkpoint rotation of `trainer`, which deletes whole directories, with `CheckpointCallback`."""
    trainer.add_callback(CheckpointCallback(identity, trainer.args.save_total_limit))
    trainer.args.save_total_limit = None
