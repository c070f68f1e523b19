"""The arguments of `GraphTreeTrainer`, and the defaults that depend on the data and the model."""

import math
from copy import copy
from dataclasses import InitVar, dataclass, field
from typing import Any, TypeVar

import torch
from transformers import IntervalStrategy, TrainingArguments

from ..inference.metrics import MAIN_METRIC

MIN_TRAINING_STEPS = 150
MIN_EPOCH_COUNT, MAX_EPOCH_COUNT = 4, 20
MIN_VALIDATION_COUNT = 200
"""On fewer documents a half-trained model often scores best by chance, so only the later epochs are compared."""
SMALL_ENCODER_PARAMETER_COUNT = 50_000_000
SMALL_ENCODER_LEARNING_RATE = 1e-4
ERROR_METRIC_SUFFIXES = ("loss", "mse", "mae", "error")
RECIPE_FIELDS = ("freeze_encoder", "token_budget", "cache_dir", "new_layers_learning_rate", "slow_layers_factor")

Arguments = TypeVar("Arguments", bound=TrainingArguments)


def _override_default(name: str, value: Any) -> Any:
    return field(default=value, metadata=TrainingArguments.__dataclass_fields__[name].metadata)


def _define_field(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class GraphTreeArguments(TrainingArguments):
    """`TrainingArguments` with this model's defaults. `learning_rate` is the encoder's.

    A field that is left `None` gets a fixed value that suits the stock `Trainer`. `GraphTreeTrainer` replaces that
    value with one chosen from the data and the model.
    """

    new_layers_learning_rate: float = _define_field(1e-3, "For the trees, the graph and the classifier.")
    slow_layers_factor: float = _define_field(0.1, "The fraction of that rate for the trees and the downward layers.")
    freeze_encoder: bool = _define_field(False, "Encode each document once and train only the new layers.")
    token_budget: int | None = _define_field(None, "Tokens that the network reads of each document; 0 for all.")
    cache_dir: str | None = _define_field(
        None, "Keep parses and frozen vectors, which reveal the text, here for later runs. By default none are kept."
    )
    learning_rate: float | None = _define_field(None, "For the encoder. By default 3e-5, or 1e-4 for a small encoder.")
    num_train_epochs: float | None = _define_field(
        None, f"By default {MIN_EPOCH_COUNT}, or up to {MAX_EPOCH_COUNT} to reach {MIN_TRAINING_STEPS} steps."
    )
    eval_strategy: str | None = _define_field(None, "no, steps or epoch. By default epoch, given validation data.")
    load_best_model_at_end: bool | None = _define_field(
        None, "By default true, if the run evaluates and saves each epoch or save_strategy is best."
    )
    metric_for_best_model: str | None = _define_field(None, "By default accuracy, micro_f1 or mse.")
    greater_is_better: bool | None = _override_default("greater_is_better", None)
    warmup_steps: float = _override_default("warmup_steps", 0.1)
    weight_decay: float = _override_default("weight_decay", 0.01)
    save_strategy: str = _override_default("save_strategy", "epoch")
    logging_strategy: str | None = _define_field(None, "no, steps or epoch. By default epoch, without logging_steps.")
    save_total_limit: int = _override_default("save_total_limit", 2)
    dataloader_pin_memory: bool = _override_default("dataloader_pin_memory", torch.cuda.is_available())
    ddp_broadcast_buffers: bool = _override_default("ddp_broadcast_buffers", False)
    ddp_find_unused_parameters: bool = _override_default("ddp_find_unused_parameters", False)
    # The fixed values of the fields that were left `None`. As an `InitVar` it survives `dataclasses.replace`, and is
    # not a command-line flag.
    placeholders: InitVar[dict[str, Any] | None] = None

    def __post_init__(self, placeholders: dict[str, Any] | None) -> None:
        if self.logging_strategy is None:
            self.logging_strategy = "epoch" if self.logging_steps == TrainingArguments.logging_steps else "steps"
        needs_metric = self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy") or self.save_strategy == "best"
        needs_evaluation = needs_metric or self.load_best_model_at_end
        fixed_values = {
            "learning_rate": 3e-5,
            "num_train_epochs": MIN_EPOCH_COUNT,
            "eval_strategy": "steps" if self.eval_steps else "epoch" if needs_evaluation else "no",
            "load_best_model_at_end": False,
            "metric_for_best_model": "loss" if needs_evaluation else None,
        }
        unset = {name: value for name, value in fixed_values.items() if getattr(self, name) is None}
        for name, value in unset.items():
            setattr(self, name, value)
        if self.greater_is_better is None and self.metric_for_best_model:
            self.greater_is_better = not self.metric_for_best_model.endswith(ERROR_METRIC_SUFFIXES)
        self.placeholders = (placeholders or {}) | unset
        self.is_resolved, self.default_eval_delay = False, 0.0
        for name in ("learning_rate", "new_layers_learning_rate", "slow_layers_factor", "num_train_epochs"):
            if not 0 <= getattr(self, name) < math.inf or (name == "num_train_epochs" and not self.num_train_epochs):
                raise ValueError(f"{name}={getattr(self, name)} must be a positive number.")
        super().__post_init__()

    def get_warmup_steps(self, num_training_steps: int) -> int:
        """Every `Trainer` calls this before its first step, so the fields that the stock one ignores are refused."""
        ignored = [name for name in RECIPE_FIELDS if getattr(self, name) != getattr(GraphTreeArguments, name)]
        if ignored and not self.is_resolved:
            raise ValueError(f"The stock Trainer would ignore {', '.join(ignored)}. Use GraphTreeTrainer.")
        return super().get_warmup_steps(num_training_steps)


def get_recipe_value(args: TrainingArguments, name: str) -> Any:
    """Return one of `RECIPE_FIELDS`, or its default for a stock `TrainingArguments`."""
    return getattr(args, name, getattr(GraphTreeArguments, name))


def resolve_training_arguments(
    args: Arguments,
    problem_type: str,
    train_count: int | None,
    validation_count: int | None,
    encoder_parameter_count: int,
    metric_prefix: str = "",
    has_default_metrics: bool = True,
) -> Arguments:
    """Return a copy of `args` in which the defaults that depend on the data and the model are filled in.

    Args:
        train_count: `None` for a stream.
        validation_count: 0 without validation data, and `None` for a stream.
        metric_prefix: The name of the validation set and an underscore, if there are several.
        has_default_metrics: If false, the loss is the only metric whose name is known.
    """
    args = copy(args)
    if isinstance(args, GraphTreeArguments) and not args.is_resolved:
        unset = {name for name, value in (args.placeholders or {}).items() if getattr(args, name) == value}
        args.placeholders, args.is_resolved = {}, True
        if "learning_rate" in unset and encoder_parameter_count < SMALL_ENCODER_PARAMETER_COUNT:
            args.learning_rate = SMALL_ENCODER_LEARNING_RATE
        if "num_train_epochs" in unset and train_count:
            batch_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
            epoch_count = math.ceil(MIN_TRAINING_STEPS * batch_size / train_count)
            args.num_train_epochs = min(max(epoch_count, MIN_EPOCH_COUNT), MAX_EPOCH_COUNT)
        if "eval_strategy" in unset and args.eval_strategy == "no" and validation_count != 0:
            args.eval_strategy, args.do_eval = IntervalStrategy.EPOCH, True
        if "load_best_model_at_end" in unset:
            args.load_best_model_at_end = args.eval_strategy != "no" and args.save_strategy in ("epoch", "best")
            args.load_best_model_at_end &= args.eval_strategy == "epoch" or args.save_strategy == "best"
        if "metric_for_best_model" in unset and args.eval_strategy != "no":
            args.metric_for_best_model = metric_prefix + (MAIN_METRIC[problem_type] if has_default_metrics else "loss")
            args.greater_is_better = not args.metric_for_best_model.endswith(ERROR_METRIC_SUFFIXES)
    # The delay follows `num_train_epochs`, which a search or a caller can change between two runs.
    if isinstance(args, GraphTreeArguments) and args.eval_delay in (None, 0, args.default_eval_delay):
        args.eval_delay = args.default_eval_delay = _compute_eval_delay(args, validation_count)
    if _uses_metric_scheduler(args):
        mode = "max" if args.greater_is_better else "min"
        args.lr_scheduler_kwargs = {"mode": mode} | (args.lr_scheduler_kwargs or {})
    return args


def _compute_eval_delay(args: TrainingArguments, validation_count: int | None) -> float:
    can_delay = args.eval_strategy == "epoch" and args.max_steps <= 0 and not _uses_metric_scheduler(args)
    if can_delay and validation_count and validation_count < MIN_VALIDATION_COUNT:
        return min(args.num_train_epochs // 2 + 1, int(args.num_train_epochs))
    return 0


def _uses_metric_scheduler(args: TrainingArguments) -> bool:
    return args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy")
