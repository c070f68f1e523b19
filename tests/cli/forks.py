"""Run the command in a forked child, which costs no imports and can be killed or limited."""

import multiprocessing
import os
import resource
import signal
import traceback

from graphtree_hf.cli import main

TIMEOUT_SECONDS = 200


def start_command(command, prepare=None):
    """Start `command` after calling `prepare` in the child. Returns a function that waits for its exit status."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(TIMEOUT_SECONDS)
            if prepare:
                prepare()
            main(command.split())
            status = 0
        except SystemExit as error:
            status = error.code
        except BaseException:
            status = traceback.format_exc()
        finally:
            sender.send(status)
            os._exit(0)

    def wait_for_status():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return exit_code or receiver.recv()

    return wait_for_status


def limit_file_size(byte_count):
    """Make every write past `byte_count` fail, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


def kill_on_call(owner, name, call_number=1):
    """Send SIGKILL to this process when `owner.name` is called for the `call_number`-th time."""
    function, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(args)
        if len(calls) == call_number:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)

    setattr(owner, name, wrapper)
