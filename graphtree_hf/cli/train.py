"""`graphtree train`."""

import json
from argparse import Namespace
from dataclasses import asdict
from difflib import get_close_matches
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from transformers import HfArgumentParser

from ..configuration_graphtree import UNFITTED, GraphTreeConfig
from ..data.corpus import load_corpus
from ..training.arguments import GraphTreeArguments
from ..training.output_directory import OutputDirectory
from ..training.run import TrainingRun
from ..training.run_arguments import build_run_arguments, check_run_arguments
from ..training.run_identity import CONFIG_FIELDS
from .loading import build_read_options, load_config

DERIVED_FIELDS = {"encoder_config", "encoder_name", "format_version", *UNFITTED}
"""Config fields that training sets, so that a value from --set would be lost."""
DEDICATED_FLAGS = {"problem_type": "--task", "encoder_name": "--encoder", "token_budget": "--token-budget"}


def check_settings(settings: dict[str, Any], from_checkpoint: str | None) -> None:
    """Raise if a name or a value of --set is invalid."""
    field_names = set(CONFIG_FIELDS) - DERIVED_FIELDS
    for name, value in settings.items():
        if name in DEDICATED_FLAGS:
            raise ValueError(f"--set {name} is not supported. Pass {DEDICATED_FLAGS[name]}.")
        if name in DERIVED_FIELDS:
            raise ValueError(f"--set {name} is not supported, because training sets that field. Remove it.")
        if name not in field_names:
            suggestions = "".join(f" Did you mean {match}?" for match in get_close_matches(name, field_names, 1))
            raise ValueError(f"--set {name}: GraphTreeConfig has no such field.{suggestions}")
        is_number_list = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
        if name == "class_weights" and value not in (None, "balanced") and not is_number_list:
            raise ValueError(f"--set class_weights={value} must be balanced, or a list such as [1,2.5].")
    base = load_config(from_checkpoint).to_dict() if from_checkpoint else {}
    try:
        GraphTreeConfig(**base | settings | {"class_weights": None})  # The weights need the labels.
    except StrictDataclassError as error:
        raise ValueError(f"--set: {error.__cause__}") from None


def build_processor_settings(args: Namespace) -> dict[str, Any]:
    """Return the processor's arguments that the command line specifies."""
    settings = {name: getattr(args, name) for name in ("spacy_model", "benepar_model", "max_characters")}
    if args.spacy_model == "none":
        settings["benepar_model"] = "none"
    return {name: None if value == "none" else value for name, value in settings.items() if value is not None}


def run_command(args: Namespace) -> None:
    if args.help_training:
        HfArgumentParser(GraphTreeArguments, usage="graphtree train DATA --output DIR [flags]").print_help()
        raise SystemExit(0)
    settings = dict(args.set)
    check_settings(settings, args.from_checkpoint)
    arguments = build_run_arguments(args.training_flags, output_dir=str(args.output))
    check_run_arguments(arguments)  # Like the next check, before the data is read.
    OutputDirectory(args.output, args.overwrite).check()
    corpus = load_corpus(args.data, build_read_options(args), args.task, args.allow_unseen_labels)
    source = {name: value for name in ("encoder", "from_checkpoint") if (value := getattr(args, name)) is not None}
    processor_settings = build_processor_settings(args)
    run = TrainingRun(
        corpus, arguments, overwrite=args.overwrite, processor_settings=processor_settings, **source, **settings
    )
    summary = run.execute()
    if arguments.process_index == 0:
        result = {"model": str(args.output), "task": corpus.task.problem_type} | summary.scores | asdict(summary)
        print(json.dumps(result))
