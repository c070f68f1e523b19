"""`graphtree evaluate`."""

import json
from argparse import Namespace

from ..data.corpus import load_split
from ..inference.evaluation import evaluate_model, get_task
from ..problem_types import REGRESSION
from .loading import (
    build_read_options,
    hide_library_progress_bars,
    load_config,
    load_model,
    load_processor,
    select_device,
)
from .output_checks import check_generated_file_path


def run_command(args: Namespace) -> None:
    config, device = load_config(args.model), select_device(args.device)
    for flag, path in (("--confusion-matrix", args.confusion_matrix), ("--reliability-plot", args.reliability_plot)):
        if path and config.task == REGRESSION:
            raise ValueError(f"{flag} needs a classifier, but {args.model} is a regression model. Remove it.")
        if path:
            check_generated_file_path(path, flag, [args.data], args.overwrite)
    processor = load_processor(args, config, device)
    options = build_read_options(args, max_characters=processor.max_characters)
    split = load_split(args.data, get_task(config), options, args.split)
    with hide_library_progress_bars():
        evaluation = evaluate_model(load_model(args.model, config, device, processor), processor, split, bf16=args.bf16)
    print(json.dumps(evaluation.to_dict()) if args.json else evaluation)
    if args.confusion_matrix:
        evaluation.draw_confusion_matrix(args.confusion_matrix)
    if args.reliability_plot:
        evaluation.draw_reliability_plot(args.reliability_plot)
