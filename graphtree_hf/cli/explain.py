"""`graphtree explain`."""

import json
from argparse import Namespace
from itertools import islice

from ..atomic_files import write_atomically
from ..data.documents import read_documents
from ..data.rows import is_blank
from ..explain.terminal import DEFAULT_QUOTATION_COUNT, render_text
from ..inference.explanation import explain
from ..inference.generated_files import GENERATOR_MARKER
from .loading import build_read_options, load_config, load_model, load_processor, select_device
from .output_checks import check_generated_file_path


def run_command(args: Namespace) -> None:
    if args.html:
        check_generated_file_path(args.html, "--html", [args.file], args.overwrite)
    config, device = load_config(args.model), select_device(args.device)
    processor = load_processor(args, config, device)
    options = build_read_options(args, max_characters=processor.max_characters)
    (document_id, text), *others = islice(read_documents([args.file], options, args.input_format), 2)
    if others:
        raise ValueError(f"{args.file} contains several documents. Pass a file with one.")
    if is_blank(text):
        raise ValueError(f"The text of {document_id} is empty or blank, so there is no label to explain.")

    explanation = explain(load_model(args.model, config, device, processor), processor, text)
    if args.html:
        with write_atomically(args.html) as temporary_path:
            page = f"{explanation.to_html()}\n<!-- {GENERATOR_MARKER} -->\n"
            temporary_path.write_text(page, encoding="utf-8")
    if args.json:
        print(json.dumps(explanation.to_dict()))
    else:
        print(render_text(explanation, args.top or DEFAULT_QUOTATION_COUNT))
