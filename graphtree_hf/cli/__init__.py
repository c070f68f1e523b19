"""The `graphtree` command. Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Sequence

from .. import _import_public_api
from .arguments import parse_arguments


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        # Only now, so that --help and argument errors need no slow import.
        _import_public_api()
        from .runner import run_command

        run_command(args)
    except KeyboardInterrupt as interrupt:
        notes = ["Repeat the command to resume."] if args.command == "train" else getattr(interrupt, "__notes__", [])
        print("Interrupted.", *notes, file=sys.stderr)
        sys.exit(130)
