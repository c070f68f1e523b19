"""Replacing a model, interrupted at each file system call. Small files stand for the model's."""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest

from graphtree_hf.training.output_directory import OutputDirectory
from graphtree_hf.training.summary import RunSummary

OLD_MODEL = {"config.json": "old", "model-00001-of-00002.safetensors": "old", "tokenizer.json": "old"}
NEW_MODEL = {"config.json": "new", "model.safetensors": "new", "tokenizer.json": "new"}
USER_FILES = {"notes.txt": "mine", "model-backup.safetensors": "mine"}
WRITING_EVENTS = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}
IDENTITY = {"seed": 0}


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_text(content)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def save_new_model(path):
    output = OutputDirectory(path, overwrite=True)
    with output.lock():
        if not output.result_path.exists():
            output.clear_staging_directory()
            write_files(output.staging_directory, NEW_MODEL)
            output.commit_staged_model(IDENTITY, RunSummary([], {}, {}, [], {}, {}, None, {}, []))
        output.install_staged_model()
        output.finish()


def save_until_step(path, step, interrupt):
    """Save in a child process that calls `interrupt` at file system call `step`. Return whether it got that far."""
    if (pid := os.fork()) == 0:
        steps = itertools.count()
        sys.addaudithook(lambda event, _: event in WRITING_EVENTS and next(steps) == step and interrupt())
        try:
            save_new_model(path)
        finally:
            os._exit(next(steps) > step)
    return os.waitpid(pid, 0)[1] != 0


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def raise_not_supported(*args):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize(
    ("interrupt", "has_links"), [(kill_process, True), (raise_disk_full, True), (kill_process, False)]
)
def test_every_step_leaves_one_whole_model_and_saving_again_finishes(tmp_path, monkeypatch, interrupt, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", raise_not_supported)
    versions = []
    for step in itertools.count():
        write_files(path := tmp_path / str(step), OLD_MODEL | USER_FILES)
        if not save_until_step(path, step, interrupt):
            break
        if has_links or (path / "config.json").exists():
            assert read_files(path) in (OLD_MODEL | USER_FILES, NEW_MODEL | USER_FILES), step
            versions.append(read_files(path)["config.json"])
        save_new_model(path)
        assert {each.name: each.read_text() for each in path.iterdir()} == NEW_MODEL | USER_FILES, step
        assert not any(each.is_symlink() for each in path.iterdir())
    assert set(versions) == {"old", "new"}


@pytest.mark.parametrize("files", [{"README.md": "# My project"}, {"config.json": '{"port": 80}'}])
def test_overwrite_does_not_replace_a_users_file_with_a_models_name(tmp_path, files):
    write_files(tmp_path, files)
    with pytest.raises(FileExistsError, match="is not part of a model"):
        OutputDirectory(tmp_path, overwrite=True).check()
