"""The data and the settings that determine a run's result. A run resumes only under the same identity."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..configuration_graphtree import UNFITTED, GraphTreeConfig
from ..data.corpus import Corpus
from .arguments import GraphTreeArguments

RunIdentity = dict[str, Any]

FREE_ARGUMENT_PREFIXES = (
    "cache_dir",
    "dataloader_",
    "ddp_timeout",
    "disable_tqdm",
    "do_",
    "hub_",
    "local_rank",
    "log",
    "output_dir",
    "per_device_eval_batch_size",
    "project",
    "push_to_hub",
    "report_to",
    "resume_from_checkpoint",
    "run_name",
    "save_total_limit",
    "skip_memory_metrics",
    "trackio_",
)
"""The training arguments that do not affect the result."""
DIGEST_SUFFIX = "_digest"
CONFIG_FIELDS = [field.name for field in fields(GraphTreeConfig) if field.name in GraphTreeConfig.__annotations__]
"""Those that `PreTrainedConfig` does not have."""


def compute_corpus_digest(corpus: Corpus) -> str:
    """Hash all labels, texts and targets together, so that the digest reveals no single document."""
    digest = hashlib.sha256(str([corpus.task.problem_type, corpus.task.names]).encode())
    for name, split in sorted(corpus.splits.items()):
        digest.update(name.encode() + split.targets.tobytes())
        for text in split.texts:
            digest.update(f"{len(text)}:{text}".encode(errors="replace"))
    return digest.hexdigest()


def get_config_settings(config: GraphTreeConfig) -> dict[str, Any]:
    """Return the config fields that a user can choose: neither the fitted ones nor the encoder's."""
    excluded = {*UNFITTED, "encoder_config", "encoder_name", "format_version"}
    return {name: getattr(config, name) for name in CONFIG_FIELDS if name not in excluded}


def build_run_identity(corpus: Corpus, args: GraphTreeArguments, settings: Mapping[str, Any]) -> RunIdentity:
    """Return the run's settings by name, as JSON values.

    Args:
        settings: Those of the model and the processor. They replace training arguments of the same names.
    """
    arguments = {name: value for name, value in args.to_dict().items() if not name.startswith(FREE_ARGUMENT_PREFIXES)}
    arguments |= {name: None for name, value in (args.placeholders or {}).items() if getattr(args, name) == value}
    # The data comes last, because a setting such as `seed` also changes the validation split.
    identity = {**arguments, **settings, "world_size": args.world_size, "data_digest": compute_corpus_digest(corpus)}
    return json.loads(json.dumps(identity, default=str))


def hash_run_identity(identity: RunIdentity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def describe_difference(saved: RunIdentity, current: RunIdentity) -> str:
    """Name the first setting that differs, as in `seed=42, not seed=1` or `other data`."""
    name = next(name for name in current | saved if saved.get(name, ...) != current.get(name, ...))
    if name.endswith(DIGEST_SUFFIX):
        return f"other {name.removesuffix(DIGEST_SUFFIX)}"
    return f"{name}={saved.get(name)!r:.200}, not {name}={current.get(name)!r:.200}"
