"""The command line's arguments. This module imports no third-party library, so that it answers at once."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .. import __version__
from ..command_flags import BOOLEANS, add_training_flags, parse_integer, parse_setting
from ..data.options import INPUT_FORMATS, ON_ERROR_MODES

DATA_HELP = "a table, a directory of train, validation and test files, a directory of class directories, or a Hub id"
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
UNSUPPORTED_OUTPUT_SUFFIXES = (".tsv", ".xlsx", ".xls", ".parquet", ".gz", ".bz2", ".xz", ".zip")
TRAIN_EPILOG = """Every flag of transformers' TrainingArguments works too; --help-training lists them. The usual ones:
  --freeze-encoder                 encode each document once and train only the new layers, for laptops
  --token-budget N                 parse and encode only the N most informative tokens of a document
  --num-train-epochs N
  --learning-rate RATE             for the encoder
  --new-layers-learning-rate RATE  for the trees, the graph and the classifier
  --bf16 false, --fp16             instead of bfloat16, the default on a GPU that supports it
  --per-device-train-batch-size N, --seed N, --push-to-hub

Repeat an interrupted command to resume it. For several devices: accelerate launch -m graphtree_hf train ..."""
PREDICT_EPILOG = """With --output, rows accumulate in FILE.partial, and repeating an interrupted command resumes it.
For several devices: accelerate launch -m graphtree_hf predict ..."""


def parse_boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ArgumentTypeError(f"{text!r} is not true or false")
    return BOOLEANS[text.lower()]


def parse_encoding(text: str) -> str:
    try:
        codecs.lookup(text)
    except LookupError:
        raise ArgumentTypeError(f"{text!r} is not an encoding; use one such as utf-8, utf-16 or cp1252") from None
    return text


def parse_plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in PLOT_SUFFIXES:
        raise ArgumentTypeError(f"{text!r} must end in one of {', '.join(PLOT_SUFFIXES)}")
    return Path(text)


def _add_reading_arguments(parser: ArgumentParser, has_labels: bool) -> None:
    add = parser.add_argument_group("reading the data").add_argument
    add("--text-column", default="text", metavar="NAME", help="default: text")
    add("--id-column", metavar="NAME", help="default: id if there is one, or else the file and row")
    if has_labels:
        add(
            "--label-column",
            "--label-columns",
            dest="label_columns",
            nargs="+",
            metavar="NAME",
            help="one column of labels, or a 0/1 column for each label (default: label or labels)",
        )
        add("--label-separator", metavar="SEPARATOR", help='between several labels in a cell, such as ";"')
    add("--encoding", type=parse_encoding, help="of text and CSV files (default: UTF-8)")
    add("--quotes", choices=["cell", "text"], help='what a " is in CSV or TSV (default: it encloses a cell)')
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--config-name", metavar="NAME", help="of a Hub data set that has several")
    add("--max-characters", type=parse_integer, metavar="N", help="refuse longer documents (default: 10,000,000)")


def _add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint's directory or Hub id")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument(
        "--token-budget",
        type=partial(parse_integer, minimum=0),
        metavar="N",
        help="parse and encode only the N most informative tokens; 0 reads everything (default: the checkpoint's)",
    )


def _add_bf16_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bf16",
        type=parse_boolean,
        nargs="?",
        const=True,
        metavar="true|false",
        help="compute in bfloat16 (default: on a GPU that supports it)",
    )


def _add_train_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s DATA --output DIR [flags]"
    add_training_flags(parser, DATA_HELP)
    add("--output", "--output-dir", "--output_dir", type=Path, metavar="DIR", help="the directory for the model")
    add("--overwrite", action="store_true", help="replace a model that is already in DIR")
    add(
        "--encoder",
        metavar="NAME",
        help="Hub id or directory (default: FacebookAI/roberta-base; on a CPU, use "
        "sentence-transformers/all-MiniLM-L6-v2)",
    )
    add("--from-checkpoint", metavar="MODEL", help="continue from a trained model, with its encoder and parsers")
    add("--task", choices=["single-label", "multi-label", "regression"], help="default: from the labels")
    add("--allow-unseen-labels", action="store_true", help="accept labels that the training split does not have")
    add(
        "--spacy-model",
        metavar="NAME",
        help="a package, directory or Hub id; none for a model without parsers and trees (default: en_core_web_sm)",
    )
    add("--benepar-model", metavar="NAME", help="bundled, none, a name or a directory (default: bundled)")
    add(
        "--set",
        type=parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a GraphTreeConfig field, such as selection_threshold=0; may be repeated",
    )
    add("--help-training", action="store_true", help="list the training flags and exit")
    _add_reading_arguments(parser, has_labels=True)


def _find_train_error(args: Namespace) -> str | None:
    if missing := [name for name, value in (("DATA", args.data), ("--output", args.output)) if value is None]:
        return None if args.help_training else f"the following arguments are required: {', '.join(missing)}"
    components = {"--encoder": args.encoder, "--spacy-model": args.spacy_model, "--benepar-model": args.benepar_model}
    if args.from_checkpoint and (flags := [flag for flag, value in components.items() if value is not None]):
        return f"--from-checkpoint uses that model's encoder and parsers. Remove {' and '.join(flags)}."
    if args.spacy_model == "none" and args.benepar_model not in (None, "none"):
        return f"--benepar-model {args.benepar_model} needs a spaCy model. Remove it, or --spacy-model none."
    return None


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_arguments(parser)
    _add_bf16_argument(parser)
    add("data", metavar="DATA", help=DATA_HELP)
    add("--split", choices=["train", "validation", "test"], help="default: test, or else validation")
    add("--confusion-matrix", type=parse_plot_path, metavar="PICTURE", help="plot it, as .png, .svg or .pdf")
    add("--reliability-plot", type=parse_plot_path, metavar="PICTURE", help="plot accuracy against score")
    add("--overwrite", action="store_true", help="replace a PICTURE that graphtree did not write")
    add("--json", action="store_true", help="print the result as JSON")
    _add_reading_arguments(parser, has_labels=True)


def _find_evaluate_error(args: Namespace) -> str | None:
    if args.confusion_matrix and args.reliability_plot:
        if args.confusion_matrix.resolve() == args.reliability_plot.resolve():
            return f"--confusion-matrix and --reliability-plot are both {args.confusion_matrix}. Rename one."
    elif args.overwrite and not (args.confusion_matrix or args.reliability_plot):
        return "--overwrite needs --confusion-matrix or --reliability-plot."
    return None


def _add_predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_arguments(parser)
    _add_bf16_argument(parser)
    add("inputs", nargs="*", default=["-"], metavar="INPUT", help="files, directories, or - for standard input")
    add("--input-format", choices=INPUT_FORMATS, help="default: from each file's name")
    add("--output", type=Path, metavar="FILE", help="default: standard output")
    add("--format", choices=["jsonl", "csv"], help="default: csv if FILE ends in .csv, or else jsonl")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--top-k", type=parse_integer, metavar="K", help="add the K most probable labels and their scores")
    add("--evidence", type=parse_integer, metavar="N", help="add the N quotations that weigh most for the prediction")
    add(
        "--on-error",
        choices=ON_ERROR_MODES,
        default="stop",
        help="for an unreadable document: stop (the default), or write a row with the error and exit with status 3",
    )
    _add_reading_arguments(parser, has_labels=False)


def _find_predict_error(args: Namespace) -> str | None:
    if args.overwrite and not args.output:
        return "--overwrite needs --output."
    if args.output and not args.format and args.output.suffix.lower() in UNSUPPORTED_OUTPUT_SUFFIXES:
        return f"--output {args.output}: predictions are CSV or JSON Lines. Use a name that ends in .csv or .jsonl."
    if args.inputs.count("-") > 1:
        return "standard input (-) can be read only once."
    return None


def _add_explain_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_arguments(parser)
    add("file", metavar="FILE", help="a file with one document, or - for standard input")
    add("--input-format", choices=INPUT_FORMATS, help="default: from the file's name")
    add("--html", type=Path, metavar="PAGE", help="also write a page with quotations for and against each label")
    add("--overwrite", action="store_true", help="replace a PAGE that graphtree did not write")
    add("--top", type=parse_integer, metavar="N", help="sentences to print for each label (default: 5)")
    add("--json", action="store_true", help="print every sentence's scores and phrases as JSON")
    _add_reading_arguments(parser, has_labels=False)


def _find_explain_error(args: Namespace) -> str | None:
    if args.overwrite and not args.html:
        return "--overwrite needs --html."
    if args.json and args.top:
        return f"--json prints every sentence. Remove --top {args.top}."
    return None


def _add_inspect_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_arguments(parser)
    _add_bf16_argument(parser)
    add("data", metavar="DATA", help="a file, a directory, a Hub id, or - for standard input; labels are not read")
    add("--input-format", choices=INPUT_FORMATS, help="default: from each file's name")
    add("--top", type=parse_integer, metavar="N", help="n-grams and sentences to list for each label (default: 10)")
    add("--json", action="store_true", help="print the result as JSON")
    _add_reading_arguments(parser, has_labels=False)


COMMANDS = {
    "train": ("train a model on labelled documents", _add_train_arguments, _find_train_error),
    "evaluate": ("score a model: F1, calibration and coverage", _add_evaluate_arguments, _find_evaluate_error),
    "predict": ("label documents, in order, as JSON Lines or CSV", _add_predict_arguments, _find_predict_error),
    "explain": ("show the sentences that decided a document's label", _add_explain_arguments, _find_explain_error),
    "inspect": ("list the n-grams and sentences that weigh most for each label", _add_inspect_arguments, None),
}
"""Each command's summary, argument declarations and check. Its implementation is `run_command` in its own module."""
EPILOGS = {"train": TRAIN_EPILOG, "predict": PREDICT_EPILOG}


def parse_arguments(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="graphtree", description="Classify documents of any length, and see why.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, _, _) in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command

    # A parser of its own, since a subparser cannot take flags between positional arguments.
    summary, add_arguments, find_error = COMMANDS[command]
    parser = ArgumentParser(
        prog=f"graphtree {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=EPILOGS.get(command),
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_arguments(parser)
    parse = parser.parse_intermixed_args if command == "predict" else parser.parse_args
    args = parse(argv[1:], Namespace(command=command))
    if find_error and (message := find_error(args)):
        parser.error(message)
    return args
