"""A model card for a trained checkpoint."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..problem_types import MULTI_LABEL
from .run_identity import get_config_settings
from .summary import VALIDATION_NOTE, RunSummary, Table, build_score_table, describe_budget

CARD_MARKER = "A Graph-Tree Fusion Model for"
"""Every release's cards contain this, which distinguishes them from a user's own README.md."""
TRAINING_SETTINGS = (
    "num_train_epochs",
    "max_steps",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "learning_rate",
    "new_layers_learning_rate",
    "freeze_encoder",
    "weight_decay",
    "bf16",
    "fp16",
    "seed",
)


def escape_markdown(value: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&!#~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))


def format_markdown_table(table: Table) -> str:
    header, *rows = (f"| {' | '.join(map(escape_markdown, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def build_eval_results(data_name: str, scores: Mapping[str, Mapping[str, float]]) -> list[EvalResult]:
    # The Hub accepts only `name` or `owner/name`, in a few ASCII characters, as the type of a data set.
    is_valid_type = re.fullmatch(r"([\w-]+/)?[\w.-]+", data_name, re.ASCII)
    data_type = data_name if is_valid_type else re.sub(r"[^A-Za-z0-9_.]+", "-", data_name).strip("-") or "custom"
    return [
        EvalResult(
            task_type="text-classification",
            dataset_type=data_type,
            dataset_name=data_name,
            dataset_split=split,
            metric_type=metric,
            metric_name=f"{metric} (on the data that tuned the model)" if split == "validation" else None,
            metric_value=round(float(value), 4),
        )
        for split, metrics in scores.items()
        for metric, value in metrics.items()
        if math.isfinite(value)
    ]


def model_card(
    model: Any,
    processor: Any,
    name: str,
    data_name: str,
    scores: Mapping[str, Mapping[str, float]],
    args: Any = None,
    sizes: Mapping[str, int] | None = None,
    summary: RunSummary | None = None,
) -> ModelCard:
    """Describe a model. Save the result as the checkpoint's README.md, or call its `push_to_hub`.

    Args:
        name: The Hub id or directory that the usage snippet loads.
        scores: Measured metrics by split, such as `{"test": {"accuracy": 0.9}}`.
        args: The `TrainingArguments` that it was trained with.
        sizes: The number of documents in each split.
        summary: A run's label counts, scores by part and notes, which replace the plain table of `scores`.
    """
    config, dependency, constituency = model.config, processor.parsers.dependency, processor.parsers.constituency
    encoder = config.encoder_name or config.encoder_config.model_type
    language = dependency and dependency.description["language"]
    metadata = ModelCardData(
        model_name=name.split("/")[-1],
        language="multilingual" if language == "xx" else language,
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=encoder if "/" in encoder else None,
        tags=["graphtree", "long-documents"],
        eval_results=build_eval_results(data_name, scores) or None,
    )
    settings = get_config_settings(config) | {
        key: getattr(args, key) for key in TRAINING_SETTINGS if hasattr(args, key)
    }
    if isinstance(config.class_weights, list):
        settings["class_weights"] = "one for each label, in config.json"
    if summary:
        tables, notes = [summary.build_score_table(), summary.build_document_table()], summary.notes
    else:
        tables, notes = [build_score_table(scores)] if scores else [], [VALIDATION_NOTE] * ("validation" in scores)
    return ModelCard.from_template(
        metadata,
        template_path=str(Path(__file__).with_name("model_card.md.jinja")),
        escape=escape_markdown,
        marker=CARD_MARKER,
        name=name,
        quoted_name=json.dumps(name, ensure_ascii=False),
        task=config.task.replace("_", " "),
        labels=config.label_names,
        is_multi_label=config.task == MULTI_LABEL,
        encoder=encoder,
        dependency=dependency and dependency.description["name"],
        constituency=constituency and constituency.description.get("name", "compact character model"),
        ngram_feature_count=config.ngram_feature_count,
        token_budget=describe_budget(processor.token_budget),
        data_name=data_name,
        sizes=sizes or {},
        tables=list(map(format_markdown_table, tables)),
        notes=notes,
        settings=settings,
    )
