"""`graphtree predict`."""

import codecs
import hashlib
import json
import logging
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from accelerate import PartialState
from accelerate.utils import get_cpu_distributed_information
from tqdm.auto import tqdm
from transformers.utils import cached_file

from .. import __version__
from ..data.documents import read_documents
from ..hub_ids import is_hub_id
from ..inference.formats import CsvFormat, JsonLinesFormat
from ..inference.precision import resolve_bf16
from ..inference.prediction import PredictionBuilder
from ..inference.resumable_output import ResumableOutput, check_not_replaced, open_resumable_output
from ..inference.streaming import DocumentResult, stream_results
from .loading import (
    build_read_options,
    hide_library_progress_bars,
    load_config,
    load_model,
    load_processor,
    select_device,
)
from .output_checks import check_output_path

logger = logging.getLogger(__name__)

RECORDED_ERRORS_EXIT_STATUS = 3
PIPE_TIMEOUT_SECONDS = 0.25
RANK_TIMEOUT = timedelta(days=1)
"""The other ranks wait while rank 0 of a resumed job reads all the completed documents again."""
ROW_ARGUMENTS = ("top_k", "evidence", "token_budget")
"""The arguments that change a row, and so identify a resumable job."""
CHECKPOINT_SUFFIXES = (".safetensors", ".bin", ".json")


class StreamOutput:
    """The interface of `ResumableOutput` for standard output, a pipe or a device."""

    def __init__(self, stream: IO[str], header: str) -> None:
        self.stream, self.header = stream, header
        self.row_count = self.error_count = 0

    def skip_completed(self, documents: Iterable[tuple[Any, Any]]) -> Iterable[tuple[Any, Any]]:
        self.stream.write(self.header)
        return documents

    def write_row(self, document_id: Any, document: Any, row: str, is_error: bool) -> None:
        print(row, end="", file=self.stream, flush=True)
        self.row_count += 1
        self.error_count += is_error


def is_stream(name: str | Path) -> bool:
    """Whether `name` is standard input, a pipe or a device."""
    return name == "-" or (Path(name).exists() and not Path(name).is_file() and not Path(name).is_dir())


def check_output(args: Namespace) -> None:
    check_output_path(args.output, "--output", args.inputs)
    for name in args.inputs:
        if Path(name).is_dir() and args.output.resolve().is_relative_to(Path(name).resolve()):
            raise FileExistsError(
                f"{args.output} is inside {name}, so it is also an input. Choose an --output outside that directory."
            )
    check_not_replaced(args.output, args.overwrite)


def compute_job_digest(checkpoint: str, settings: dict[str, Any]) -> str:
    """Digest the checkpoint's files, or its Hub revision, and the `settings` that affect a row."""
    digest = hashlib.sha256(json.dumps([__version__, settings]).encode())
    if is_hub_id(checkpoint):
        digest.update(Path(cached_file(checkpoint, "config.json")).parent.name.encode())  # The snapshot's commit hash.
    for path in sorted(Path(checkpoint).glob("*")):
        if path.suffix in CHECKPOINT_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def open_stream_output(path: Path | None, header: str) -> Iterator[StreamOutput]:
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext(sys.stdout) as stream:
        yield StreamOutput(stream, header)


def open_output(args: Namespace, header: str, bf16: bool) -> AbstractContextManager[StreamOutput | ResumableOutput]:
    if args.output is None or is_stream(args.output):
        return open_stream_output(args.output, header)
    settings = {"header": header, "bf16": bf16} | {name: getattr(args, name) for name in ROW_ARGUMENTS}
    # Excel reads a CSV file as UTF-8 only after a byte-order mark.
    header_bytes = codecs.BOM_UTF8 + header.encode() if header else b""
    return open_resumable_output(args.output, compute_job_digest(args.model, settings), header_bytes, args.overwrite)


def run_command(args: Namespace) -> None:
    processes = get_cpu_distributed_information()
    if args.output and processes.rank == 0:
        check_output(args)
    config, device = load_config(args.model), select_device(args.device)
    builder, bf16 = PredictionBuilder(config, args.top_k, args.evidence), resolve_bf16(device, args.bf16)
    processor = load_processor(args, config, device)
    if processes.world_size > 1:
        PartialState(cpu=True, timeout=RANK_TIMEOUT)  # The ranks exchange only texts and results, over gloo.

    def compute_results(documents: Iterable[tuple[Any, Any]], timeout: float | None = None) -> Iterator[DocumentResult]:
        model = load_model(args.model, config, device, processor)
        return stream_results(
            model,
            processor,
            documents,
            on_error=args.on_error,
            bf16=bf16,
            timeout=timeout,
            is_sharded=processes.world_size > 1,
            summarize_batch=builder.create_summarizer(model, processor),
        )

    if processes.rank:
        with hide_library_progress_bars():
            deque(compute_results(()), maxlen=0)
        return

    is_csv = args.format == "csv" if args.format else bool(args.output and args.output.suffix.lower() == ".csv")
    is_terminal = not args.output and sys.stdout.isatty()
    row_format = CsvFormat(builder.build_template(), is_terminal) if is_csv else JsonLinesFormat()
    options = build_read_options(args, max_characters=processor.max_characters)
    timeout = PIPE_TIMEOUT_SECONDS if any(map(is_stream, args.inputs)) else None
    with open_output(args, row_format.header, bf16) as output, hide_library_progress_bars():
        documents = read_documents(args.inputs, options, args.input_format, on_error=args.on_error)
        results = compute_results(output.skip_completed(documents), timeout)
        with tqdm(
            results,
            "Predicting",
            initial=output.row_count,
            unit="doc",
            delay=2,
            leave=False,
            disable=is_terminal or None,
        ) as progress:
            for result in progress:
                row = row_format.format_row(builder.build_row(result))
                output.write_row(result.id, result.document, row, is_error=result.error is not None)

    if output.error_count or args.on_error == "record":
        logger.warning(f'{output.error_count:,} of {output.row_count:,} rows have an "error" and no prediction.')
    if output.error_count and args.on_error == "record":
        sys.exit(RECORDED_ERRORS_EXIT_STATUS)
