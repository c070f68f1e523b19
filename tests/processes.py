"""Run code as a user would: in a process of its own."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def run_python(*arguments, cwd=None, stdin=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, input=stdin, env=os.environ | environment, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def run_python_code(code, *arguments, **settings):
    return run_python("-c", textwrap.dedent(code), *arguments, **settings)


def build_accelerate_command():
    """Two processes. Accelerate starts several only under --multi_gpu or MPI; without a GPU they run on the CPU."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}".split()
