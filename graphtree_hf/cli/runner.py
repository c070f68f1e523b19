"""Run a parsed command, with logging, and report each expected error in one line."""

import logging
import os
import re
import sys
from argparse import Namespace
from importlib import import_module

import torch
from accelerate.utils import get_cpu_distributed_information
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from ..terminal_text import escape_control_characters

EXPECTED_ERRORS = (ValueError, OSError, FloatingPointError, ImportError, SafetensorError, StrictDataclassError)
WRITE_FAILURE = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|PytorchStreamWriter failed writing|unexpected pos \d"
)
"""The libraries report a failed write with different exception types. The last two messages are `torch.save`'s."""


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(escape_line, record.getMessage().split("\n")))


def escape_line(line: str) -> str:
    """Escape control characters but keep runs of spaces, which align tables."""
    return " ".join(map(escape_control_characters, line.split(" ")))


def describe_error(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, or `None` for a bug, which keeps its traceback."""
    notes = getattr(error, "__notes__", [])
    cause = error if WRITE_FAILURE.search(str(error)) else error.__cause__
    if WRITE_FAILURE.search(str(cause)) and not isinstance(cause, ValueError):
        return " ".join([f"A file could not be written ({cause}). Free some disk space.", *notes])
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return " ".join(["Out of memory. Use a smaller batch size or --token-budget, or another device.", *notes])
    return " ".join([str(error), *notes]) if isinstance(error, EXPECTED_ERRORS) else None


def _discard_standard_output() -> None:
    """Prevent a second error when the interpreter flushes standard output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_command(args: Namespace) -> None:
    processes = get_cpu_distributed_information()
    logger, handler = logging.getLogger("graphtree_hf"), logging.StreamHandler()
    handler.setFormatter(EscapingFormatter())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if processes.rank == 0 else logging.ERROR)
    try:
        if processes.world_size > 1 and args.command not in ("train", "predict"):
            raise ValueError(f"It runs in one process, but {processes.world_size} were launched. Run it directly.")
        import_module(f".{args.command}", __package__).run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The consumer, such as `head`, has exited.
        _discard_standard_output()
    except Exception as error:
        if (message := describe_error(error)) is None:
            raise
        _discard_standard_output()
        sys.exit(f"graphtree {args.command}: {escape_control_characters(message)}")
