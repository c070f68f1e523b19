"""Build the training arguments of a run from flags, and refuse those that it would not honour."""

import os
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

import torch

from ..command_flags import BOOLEANS, build_training_arguments
from ..inference.precision import has_native_bf16
from ..problem_types import SINGLE_LABEL
from .arguments import GraphTreeArguments, resolve_training_arguments

UNSUPPORTED_ARGUMENTS = {
    "a run scores every validation document, in order, with its own metrics": (
        "batch_eval_metrics",
        "dataloader_drop_last",
        "dataloader_in_order",
        "eval_do_concat_batches",
        "eval_use_gather_object",
        "include_for_metrics",
        "prediction_loss_only",
    ),
    "a run builds its own data set columns": ("label_names", "length_column_name", "remove_unused_columns"),
    "it would round the saved weights; bf16 and fp16 also apply to evaluation": ("bf16_full_eval", "fp16_full_eval"),
    "a run resumes from checkpoints with their optimizer state, in one shared directory": (
        "save_on_each_node",
        "save_only_model",
    ),
    "it would save an interrupted run as the final model": ("enable_jit_checkpoint",),
    "it does not apply to this model": ("liger_kernel_config", "use_cache", "use_liger_kernel"),
    "only the final model is pushed": ("hub_always_push",),
}
"""By reason, the fields that must keep their defaults."""
ENCODER_ARGUMENTS = ("activation_checkpointing", "gradient_checkpointing", "neftune_noise_alpha")


def build_run_arguments(flags: Mapping[str, list[str]], **overrides: Any) -> GraphTreeArguments:
    """Return the arguments for parsed `flags`, with bfloat16 if the GPU supports it and no precision is specified."""

    def is_enabled(name: str, default: bool) -> bool:
        return overrides.get(name, BOOLEANS[flags[name][0].lower()] if name in flags else default)

    for name in ("do_train", "do_eval", "do_predict"):
        if not is_enabled(name, True):
            raise ValueError(
                f"{name}=False is not supported: a run trains, and scores every held-out split. Remove it."
            )
    has_precision = "bf16" in flags or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
    is_excluded = has_precision or is_enabled("fp16", False) or is_enabled("use_cpu", False)
    if not is_excluded and has_native_bf16(torch.device("cuda")):
        overrides.setdefault("bf16", True)
    return build_training_arguments(GraphTreeArguments, flags, **overrides)


def is_specified(args: GraphTreeArguments, name: str) -> bool:
    """Whether the field `name` has another value than its default."""
    field, value = GraphTreeArguments.__dataclass_fields__[name], getattr(args, name)
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return value != (args.placeholders or {}).get(name, default) and bool(value or default or value is False)


def check_run_arguments(args: GraphTreeArguments) -> None:
    """Raise for an argument that would have no effect, or that would make the result wrong."""

    def refuse(names: tuple[str, ...], problem: str) -> None:
        for name in names:
            if hasattr(args, name) and is_specified(args, name):
                raise ValueError(f"{name}={args.to_dict()[name]} {problem}")

    for reason, names in UNSUPPORTED_ARGUMENTS.items():
        refuse(names, f"is not supported: {reason}. Remove it.")
    if args.hub_strategy != "end":
        refuse(("hub_strategy",), "is not supported: only the final model is pushed. Remove it.")
    if not args.push_to_hub:
        refuse(("hub_private_repo", "hub_revision", "hub_strategy", "hub_token"), "needs --push-to-hub.")
    for prefix in ("eval", "logging", "save"):
        if getattr(args, f"{prefix}_strategy") != "steps":
            refuse((f"{prefix}_steps",), f"needs --{prefix}-strategy steps.")
    if args.freeze_encoder:
        refuse(("learning_rate",), "is the encoder's, which is frozen. Pass --new-layers-learning-rate instead.")
        refuse(tuple(name for name in ENCODER_ARGUMENTS if getattr(args, name, None)), "needs a trainable encoder.")
    resolved = resolve_training_arguments(args, SINGLE_LABEL, None, None, 0)
    if resolved.eval_strategy == "no":
        refuse(("eval_delay", "metric_for_best_model"), "needs --eval-strategy epoch or steps.")
    elif not resolved.load_best_model_at_end and resolved.lr_scheduler_type not in ("reduce_lr_on_plateau", "greedy"):
        refuse(("metric_for_best_model",), "needs --load-best-model-at-end, with equal save and eval strategies.")
