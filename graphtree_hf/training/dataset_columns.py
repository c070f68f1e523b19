"""Read targets and tokens from the data sets that users give to a trainer."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from datasets import ClassLabel, Dataset, IterableDataset

from ..batching.ngrams import extract_ngram_tokens
from ..batching.segments import Indices
from ..parsing.segmentation import replace_surrogates
from ..problem_types import MULTI_LABEL, SINGLE_LABEL
from ..processing_graphtree import GraphTreeProcessor
from ..token_budget import tokenize_passages

MAX_STREAM_SAMPLE_COUNT = 20_000
READ_BATCH_SIZE = 256


def is_stream(dataset: Any) -> bool:
    return not hasattr(dataset, "__len__")


def _convert_row(row: Any) -> dict[str, Any]:
    """Arrow cannot store the lone surrogates that the processor accepts."""
    return {name: replace_surrogates(value) if isinstance(value, str) else value for name, value in row.items()}


def convert_to_dataset(rows: Any) -> Dataset:
    """Return a list or a torch data set of rows as a `Dataset`. Of a stream, return the first rows.

    The transform of a `Dataset` is applied to every row, unless it is the one that decodes `word_vectors`.
    """
    if isinstance(rows, Dataset) and (rows.format["type"] != "custom" or "word_vectors" in rows.column_names):
        return rows
    if is_stream(rows):
        features = rows.features if isinstance(rows, IterableDataset) else None
        return Dataset.from_list([_convert_row(row) for row in islice(rows, MAX_STREAM_SAMPLE_COUNT)], features)
    return Dataset.from_list([_convert_row(rows[index]) for index in range(len(rows))])


def find_label_column(dataset: Dataset) -> str | None:
    return next((name for name in ("labels", "label") if name in dataset.column_names), None)


def _get_label_feature(dataset: Dataset) -> Any:
    """Return the type of one label, whether a cell holds one or a list of them."""
    column = find_label_column(dataset)
    feature = column and dataset.features[column]
    return getattr(feature, "feature", feature)


def _build_label_ids(dataset: Dataset, config: Any) -> dict[Any, int] | None:
    """Map the values of a column of names, or of a `ClassLabel` column with the model's names, to the model's ids."""
    feature, ids = _get_label_feature(dataset), {name: index for index, name in enumerate(config.label_names)}
    if isinstance(feature, ClassLabel):
        return dict(enumerate(ids[name] for name in feature.names)) if set(feature.names) <= ids.keys() else None
    return ids if "string" in str(getattr(feature, "dtype", "")) else None


def needs_label_encoding(dataset: Dataset, config: Any) -> bool:
    """Whether the model must get the result of `read_targets` in place of the label column."""
    is_float = "float" in str(getattr(_get_label_feature(dataset), "dtype", ""))
    return (is_float and config.problem_type == SINGLE_LABEL) or _build_label_ids(dataset, config) is not None


def encode_stream_labels(stream: IterableDataset, model: Any) -> IterableDataset:
    sample = convert_to_dataset(stream.take(READ_BATCH_SIZE))
    if not needs_label_encoding(sample, model.config):
        return stream
    column = find_label_column(sample)
    features = sample.select_columns(column).features

    def encode_cells(cells: list[Any]) -> dict[str, Any]:
        return {"labels": read_targets(Dataset.from_dict({column: cells}, features), model).tolist()}

    return stream.map(encode_cells, input_columns=column, remove_columns=column, batched=True)


def _encode_label_names(cells: list[Any], ids: dict[Any, int], label_count: int) -> np.ndarray:
    is_list = any(isinstance(cell, list) for cell in cells)
    if is_list and None in cells:
        raise ValueError("A label cell is missing. For a document with no label, pass an empty list.")
    if unknown := {name for cell in cells for name in (cell if is_list else [cell])} - set(ids):
        raise ValueError(f"The label {min(unknown, key=str)!r} is not one of the model's labels, {list(ids)!r:.200}.")
    if is_list:
        return np.array([np.isin(range(label_count), [ids[name] for name in cell]) for cell in cells], dtype=np.uint8)
    return np.array([ids[cell] for cell in cells])


def read_targets(dataset: Dataset, model: Any) -> np.ndarray:
    """Return the checked `label` or `labels` column, and set the model's `problem_type` from it if that is not set.

    Returns:
        `[document_count]` label ids for a single-label task, and `[document_count, num_labels]` otherwise.
    """
    if (column := find_label_column(dataset)) is None or not len(dataset):
        raise ValueError(
            f'Expected rows with a "label" or "labels" column, but got {len(dataset)} rows of {dataset.column_names}.'
        )
    config, parts = model.config, []
    ids, labels = _build_label_ids(dataset, config), dataset.with_format(None).select_columns(column)
    for rows in labels.with_format(None if ids else "numpy").iter(16 * READ_BATCH_SIZE):
        values = _encode_label_names(rows[column], ids, config.num_labels) if ids else rows[column]
        model.infer_problem_type(values.shape)
        value_count = 1 if config.task == SINGLE_LABEL else config.num_labels
        if values.dtype == object or values.size != len(values) * value_count or not np.isfinite(values).all():
            raise ValueError(
                f'{config.task} with {config.num_labels} labels takes {value_count} number(s) in each "{column}" cell, '
                "and some cells are missing or have another length."
            )
        if config.task == SINGLE_LABEL:
            if len(invalid := values[(values < 0) | (values >= config.num_labels) | (values % 1 != 0)]):
                raise ValueError(
                    f'"{column}" holds {invalid[0]}, which is no label id from 0 to {config.num_labels - 1}.'
                )
            parts.append(values.astype(np.int64).ravel())
        else:
            if config.task == MULTI_LABEL and len(invalid := values[(values < 0) | (values > 1)]):
                raise ValueError(
                    f'"{column}" holds {invalid[0]}, but a multi-label target is from 0 to 1 for each label. '
                    'For other numbers, pass problem_type="regression".'
                )
            is_binary = config.task == MULTI_LABEL and np.isin(values, (0, 1)).all()
            parts.append(values.astype(np.uint8 if is_binary else np.float32).reshape(len(values), -1))
    return np.concatenate(parts)


def read_ngram_tokens(dataset: Dataset, processor: GraphTreeProcessor | None = None) -> Iterator[Indices]:
    """Yield the token ids that the n-gram head reads of each document.

    With a `processor` that returns `ngram_ids`, they come from the `text` column, which needs no parsing.
    """
    dataset, columns = dataset.with_format(None), dataset.column_names
    if processor and "ngram_ids" in processor.model_input_names and "text" in columns and "ngram_ids" not in columns:
        for rows in dataset.select_columns("text").iter(READ_BATCH_SIZE):
            for text in processor.parsers.check_documents(rows["text"], processor.max_characters):
                yield tokenize_passages(processor.get_plain_tokenizer(), text, processor.token_budget).token_ids
        return
    if "word_index" not in columns:
        raise ValueError(f"These rows are not encoded: they have {columns}. Map the processor over them first.")
    names = [name for name in ("input_ids", "word_index", "ngram_ids") if name in columns]
    for rows in dataset.select_columns(names).with_format("numpy").iter(READ_BATCH_SIZE):
        ngram_ids = rows.get("ngram_ids", [None] * len(rows["input_ids"]))
        yield from map(extract_ngram_tokens, rows["input_ids"], rows["word_index"], ngram_ids)
