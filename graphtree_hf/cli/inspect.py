"""`graphtree inspect`."""

import json
from argparse import Namespace

from tqdm.auto import tqdm

from ..data.documents import read_documents
from ..inference.inspection import DEFAULT_TOP_COUNT, inspect_model
from .loading import (
    build_read_options,
    hide_library_progress_bars,
    load_config,
    load_model,
    load_processor,
    select_device,
)


def run_command(args: Namespace) -> None:
    config, device = load_config(args.model), select_device(args.device)
    processor = load_processor(args, config, device)
    options = build_read_options(args, max_characters=processor.max_characters)
    with hide_library_progress_bars():
        documents = read_documents([args.data], options, args.input_format)
        model = load_model(args.model, config, device, processor)
        with tqdm(documents, "Inspecting", unit="doc", delay=2, leave=False, disable=None) as progress:
            inspection = inspect_model(
                model, processor, progress, top_count=args.top or DEFAULT_TOP_COUNT, bf16=args.bf16
            )
    print(json.dumps(inspection.to_dict(), default=str) if args.json else inspection)
