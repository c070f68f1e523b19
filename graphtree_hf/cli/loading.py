"""Load what the arguments name: read options, a checkpoint and a device."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import get_cpu_distributed_information
from transformers.utils import logging

from ..configuration_graphtree import GraphTreeConfig
from ..data.options import ReadOptions
from ..hub_ids import is_hub_id
from ..modeling_graphtree import GraphTreeForSequenceClassification
from ..processing_graphtree import GraphTreeProcessor
from ..token_budget import pack_passage_scorer


def build_read_options(args: Namespace, **overrides: Any) -> ReadOptions:
    values = {field.name: getattr(args, field.name, None) for field in fields(ReadOptions)} | overrides
    return ReadOptions(**{name: value for name, value in values.items() if value is not None})


@contextmanager
def hide_library_progress_bars() -> Iterator[None]:
    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()


def select_device(name: str | None) -> torch.device:
    """Return the device `name`, by default this process's GPU if there is one, after checking that it works."""
    if name in (None, "cuda") and torch.cuda.is_available():
        name = f"cuda:{get_cpu_distributed_information().local_rank % torch.cuda.device_count()}"
    try:
        probe = torch.zeros(1, device=name or "cpu")
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name} cannot be used ({error!s:.200}). Pass --device cpu.") from None
    if probe.is_cuda:
        torch.cuda.set_device(probe.device)
    return probe.device


def load_config(checkpoint: str) -> GraphTreeConfig:
    if not Path(checkpoint, "config.json").is_file() and not is_hub_id(checkpoint):
        raise FileNotFoundError(
            f"{checkpoint} is not a checkpoint: it has no config.json. Pass the --output directory of graphtree train."
        )
    return GraphTreeConfig.from_pretrained(checkpoint)


def load_processor(args: Namespace, config: GraphTreeConfig, device: torch.device) -> GraphTreeProcessor:
    settings: dict[str, Any] = {}
    if args.max_characters is not None:
        settings["max_characters"] = args.max_characters
    if args.token_budget is not None:
        settings["token_budget"] = args.token_budget or None
    processor = GraphTreeProcessor.from_pretrained(args.model, **settings)
    if args.token_budget and not processor.passage_scorer and not config.ngram_feature_count:
        raise ValueError(
            f"--token-budget {args.token_budget} selects passages with the n-gram head, and {args.model} has none. "
            "Remove the flag, or train a model with it."
        )
    if device.type == "cpu":  # Beside a GPU, the bundled parser is faster in the worker processes.
        processor.parser_device = device
    return processor


def load_model(checkpoint: str, config: GraphTreeConfig, device: torch.device, processor: GraphTreeProcessor) -> Any:
    """Load the model. If it was trained without the token budget of `processor`, give that its n-gram head."""
    with hide_library_progress_bars():
        model = GraphTreeForSequenceClassification.from_pretrained(checkpoint, config=config)
    if processor.token_budget and not processor.passage_scorer and model.classifier.ngram_head:
        processor.passage_scorer = pack_passage_scorer(model.classifier.ngram_head)
    return model.to(device)
