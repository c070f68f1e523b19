"""Command-line flags that `graphtree train` and the experiments share.

Importing `transformers` takes seconds, so the training flags are declared from the source of their dataclasses, and
only converted by `HfArgumentParser` once the whole command line is known to be well formed.
"""

import ast
import json
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

BOOLEANS = dict.fromkeys(["true", "yes", "t", "y", "1"], True) | dict.fromkeys(["false", "no", "f", "n", "0"], False)


def parse_integer(text: str, minimum: int = 1) -> int:
    try:
        value = int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not an integer") from None
    if value < minimum:
        raise ArgumentTypeError(f"{value} must be at least {minimum}")
    return value


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse `NAME=VALUE`. The value is JSON, `True`, `False` or `None`; anything else is a string."""
    name, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    with suppress(json.JSONDecodeError):
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return name, value


def read_training_fields() -> dict[str, ast.AnnAssign]:
    """Return the field declarations of `GraphTreeArguments`, inherited ones included, without importing it."""
    specification = find_spec("transformers")
    if specification is None or specification.origin is None:
        raise ModuleNotFoundError("No module named 'transformers'")
    paths = [Path(specification.origin).with_name("training_args.py"), Path(__file__).parent / "training/arguments.py"]
    return {
        ast.unparse(statement.target): statement
        for path in paths
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and node.name in ("TrainingArguments", "GraphTreeArguments")
        for statement in node.body
        if isinstance(statement, ast.AnnAssign)
    }


def _store_data(parser: ArgumentParser, namespace: Namespace, data: str) -> None:
    if namespace.data is not None:
        parser.error(f"expected one DATA argument, but got {namespace.data!r} and {data!r}")
    namespace.data = data


class _StoreData(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        if values is not None:
            _store_data(parser, namespace, values)


class _StoreTrainingFlag(Action):
    """Store a flag's values as strings in `namespace.training_flags[field name]`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        if self.const == "true" and values.lower() not in BOOLEANS:  # As in `--freeze-encoder data.csv`.
            _store_data(parser, namespace, values)
            values = self.const
        if self.nargs == 0:
            values = self.const
        values = values if isinstance(values, list) else [] if values is None else [str(values)]
        namespace.training_flags = namespace.training_flags | {self.dest: values}


def add_training_flags(parser: ArgumentParser, data_help: str) -> None:
    """Add the optional positional argument `data`, and a hidden flag for each field of `GraphTreeArguments`.

    `output_dir` is left to the caller. Pass the parsed `training_flags` to `build_training_arguments`.
    """
    parser.add_argument("data", nargs="?", action=_StoreData, metavar="DATA", help=data_help)
    parser.set_defaults(training_flags={})

    def add_flag(flag: str, name: str, **options: Any) -> None:
        spellings = dict.fromkeys([f"--{flag.replace('_', '-')}", f"--{flag}"])
        parser.add_argument(
            *spellings, dest=name, action=_StoreTrainingFlag, default=SUPPRESS, help=SUPPRESS, **options
        )

    for name, declaration in read_training_fields().items():
        annotation = ast.unparse(declaration.annotation).removesuffix(" | None")
        if annotation == "bool":
            add_flag(name, name, nargs="?", const="true")
            add_flag(f"no_{name}", name, nargs=0, const="false")
        elif annotation.startswith(("list[", "str | list[")):
            add_flag(name, name, nargs="+")
        elif "'nargs': '?'" in ast.unparse(declaration):
            add_flag(name, name, nargs="?")
        elif name != "output_dir":
            add_flag(name, name, type={"int": int, "float": float}.get(annotation, str))


def build_training_arguments(arguments_class: Any, training_flags: Mapping[str, list[str]], **overrides: Any) -> Any:
    """Return an instance of `arguments_class` (`GraphTreeArguments`) from parsed flags and field `overrides`."""
    from transformers import HfArgumentParser

    argv = []
    for name, values in training_flags.items():
        argv += [f"--{name}={values[0]}"] if len(values) == 1 else [f"--{name}", *values]
    parser = HfArgumentParser(arguments_class, usage=SUPPRESS, allow_abbrev=False)
    return arguments_class(**vars(parser.parse_args(argv)) | overrides)
