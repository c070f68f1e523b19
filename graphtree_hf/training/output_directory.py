"""The output directory of a run: its lock, its work files, and the state from which the run resumes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..atomic_files import write_atomically
from .checkpoints import (
    TEMPORARY_FILES,
    find_last_checkpoint,
    flush_files,
    list_checkpoints,
    read_checkpoint_identity,
    remove_checkpoint,
    remove_files,
)
from .model_card import CARD_MARKER
from .model_replacement import NEW_DIRECTORY, replace_model, resolve_links
from .run_identity import RunIdentity, describe_difference
from .summary import RunSummary

CHECKPOINT_DIRECTORY = "unfinished"
MODEL_FILE_MARKERS = {"README.md": (CARD_MARKER, "generated_from_trainer"), "config.json": ('"model_type"',)}
"""A file with one of these names is part of a model only if it contains one of the strings."""


class OutputDirectory:
    """Only the main process calls the methods that write."""

    def __init__(self, path: str | Path, overwrite: bool) -> None:
        self.path, self.overwrite = Path(path), overwrite
        self.work_directory = self.path.resolve() / CHECKPOINT_DIRECTORY
        self.feature_directory = self.work_directory / ".features"
        self.staging_directory = self.work_directory / NEW_DIRECTORY
        self.result_path = self.work_directory / ".graphtree_result.json"
        """It exists from when the new model is complete in `staging_directory` until the run ends."""

    def check(self, allow_own_model: bool = True) -> None:
        """Raise if the run would replace something that it may not.

        Args:
            allow_own_model: Accept a model that an interrupted run, possibly this one, has already moved in.
        """
        for path in (self.path, self.work_directory):
            if path.exists() and not path.is_dir():
                raise FileExistsError(f"{path} already exists and is not a directory. Choose another --output.")
        has_entries = any(path.name != CHECKPOINT_DIRECTORY for path in self.path.glob("*"))
        if has_entries and not self.overwrite and not (allow_own_model and self.result_path.exists()):
            raise FileExistsError(
                f"{self.path} already exists and is not empty. Choose another --output, or pass --overwrite."
            )
        for name, markers in MODEL_FILE_MARKERS.items():
            path = self.path / name
            if path.exists() and not any(marker.encode() in path.read_bytes() for marker in markers):
                raise FileExistsError(
                    f"{path} is not part of a model, and saving would replace it. Move it, or choose another --output."
                )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory for one run. A run that fails before it has anything to resume from leaves nothing."""
        new_directories = list(takewhile(lambda path: not path.exists(), self.work_directory.parents))
        self.work_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work_directory / ".graphtree.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise FileExistsError(
                f"Another process is training in {self.path}. Wait for it, or choose another --output."
            ) from None
        is_first_attempt = not self.feature_directory.exists() and not list_checkpoints(self.work_directory)
        try:
            resolve_links(self.work_directory)
            yield
        except Exception:
            if not self.result_path.exists():
                remove_files(self.staging_directory, ["*"])
            if is_first_attempt and not find_last_checkpoint(self.work_directory):
                self._remove_training_files()
            raise
        finally:
            with suppress(OSError):  # Windows cannot delete an open file; there, releasing the lock deletes it.
                Path(lock.lock_file).unlink()
            lock.release()
            with suppress(OSError):
                for directory in (self.work_directory, *new_directories):
                    directory.rmdir()

    def _read_result(self) -> dict[str, Any] | None:
        return json.loads(self.result_path.read_bytes()) if self.result_path.exists() else None

    def find_resume_state(self, identity: RunIdentity, requested: str | bool | None) -> RunSummary | Path | None:
        """Return the summary if this run's model is already staged, or else the checkpoint to resume from, if any.

        Args:
            requested: `resume_from_checkpoint`: a checkpoint's path, or `True` to require the last one.
        """
        result, checkpoint = self._read_result(), find_last_checkpoint(self.work_directory)
        if result and result["identity"] == identity:
            return RunSummary(**result["summary"])
        saved = result["identity"] if result else checkpoint and read_checkpoint_identity(checkpoint)
        if (self.work_directory / "run.txt").exists() and not saved and not self.overwrite:
            raise FileExistsError(
                f"{self.path} holds an unfinished run of release 0.1.0, which this release cannot resume. Pass one of "
                "its checkpoints to --from-checkpoint with another --output, or pass --overwrite to discard it."
            )
        if requested:
            checkpoint = checkpoint if requested is True else Path(requested)
            if not checkpoint or not (requested_identity := read_checkpoint_identity(checkpoint)):
                raise FileNotFoundError(
                    f"resume_from_checkpoint={requested} names no complete checkpoint of a run. Remove it to resume "
                    "from the last complete one, or pass --from-checkpoint to train a saved model further."
                )
            if requested_identity != identity:
                difference = describe_difference(requested_identity, identity)
                raise ValueError(f"{checkpoint} was trained with {difference}. Restore that to resume.")
        if saved and saved != identity and not self.overwrite:
            raise FileExistsError(
                f"{self.path} holds an unfinished run with {describe_difference(saved, identity)}. Restore that to "
                "resume it, or pass --overwrite to discard it."
            )
        self.check(allow_own_model=False)
        return checkpoint if checkpoint and read_checkpoint_identity(checkpoint) == identity else None

    def clear_staging_directory(self) -> None:
        self.result_path.unlink(missing_ok=True)
        remove_files(self.staging_directory, ["*"])

    def commit_staged_model(self, identity: RunIdentity, summary: RunSummary) -> None:
        """Record that `staging_directory` is complete. From here a repeated command does not train again."""
        flush_files(self.staging_directory)
        file_names = sorted(path.name for path in self.staging_directory.iterdir())
        with write_atomically(self.result_path) as path:
            result = {"identity": identity, "summary": asdict(summary), "file_names": file_names}
            path.write_text(json.dumps(result), encoding="utf-8")

    def install_staged_model(self) -> list[str]:
        """Replace the directory's model with the committed one, and return the names of its files."""
        file_names = json.loads(self.result_path.read_bytes())["file_names"]
        self._remove_training_files()
        replace_model(self.work_directory, file_names)
        return file_names

    def finish(self) -> None:
        remove_files(self.work_directory, [*TEMPORARY_FILES, NEW_DIRECTORY, self.result_path.name])

    def _remove_training_files(self) -> None:
        remove_files(self.feature_directory, ["*"])
        for checkpoint in list_checkpoints(self.work_directory).values():
            remove_checkpoint(checkpoint)
