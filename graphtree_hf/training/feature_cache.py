"""Add parses, and a frozen encoder's word vectors, to a data set. Each is computed once and stored in a directory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset, concatenate_datasets
from datasets.fingerprint import Hasher
from filelock import FileLock

from ..batching.segments import Indices
from ..field_names import ENCODED_FIELDS, TOKEN_FIELDS
from ..modeling_graphtree import GraphTreeModel
from ..padding import pad_fields
from ..parsing import PARSING_VERSION
from ..processing_graphtree import GraphTreeProcessor
from .dataset_columns import READ_BATCH_SIZE

PARSE_BATCH_SIZE = 512
ENCODE_BATCH_SIZE = 16


def _hash_columns(dataset: Dataset, settings: Any) -> str:
    """Hash the values. A data set's own fingerprint depends on how it was built, and is sometimes random."""
    hasher = Hasher()
    hasher.update(settings)
    for rows in dataset.with_format("arrow").iter(READ_BATCH_SIZE):
        hasher.m.update(repr(rows.to_pydict()).encode())
    return hasher.hexdigest()


def _compute_columns(
    dataset: Dataset, function: Callable, settings: Any, directory: Path | None, **map_arguments: Any
) -> Dataset:
    """Return only the columns that `function` computes, from `directory` if they are stored there."""
    key = _hash_columns(dataset, settings)
    if directory:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Of several processes that share `directory`, one computes an entry and the others wait for it.
    with FileLock(directory / f"{key}.lock") if directory else nullcontext():
        return dataset.map(
            function,
            batched=True,
            remove_columns=dataset.column_names,
            cache_file_name=str(directory / f"{key}.arrow") if directory else None,
            keep_in_memory=directory is None,
            load_from_cache_file=directory is not None,
            new_fingerprint=key,
            **map_arguments,
        )


def replace_columns(dataset: Dataset, names: Sequence[str], columns: Dataset) -> Dataset:
    """Return `dataset` without the columns in `names` and with those of `columns`, writing no file."""
    others = dataset.with_format(None).remove_columns([name for name in names if name in dataset.column_names])
    if not others.column_names:
        return columns
    if others._indices is not None:
        others = others.flatten_indices(keep_in_memory=True)
    return concatenate_datasets([others, columns], axis=1)


def add_parses(
    dataset: Dataset, processors: Sequence[GraphTreeProcessor], directory: Path | None, folds: Indices | None = None
) -> Dataset:
    """Add the processor's fields for the `text` column.

    Args:
        processors: One processor, or one for each fold.
        directory: The cache, or `None` to keep the result in memory.
        folds: The index in `processors` for each row.
    """
    fold_index = np.zeros(len(dataset), dtype=np.int64) if folds is None else folds

    def parse_rows(rows: dict[str, Any], indices: list[int]) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {name: [None] * len(indices) for name in processors[0].model_input_names}
        for fold, processor in enumerate(processors):
            positions = np.flatnonzero(fold_index[indices] == fold).tolist()
            for name, values in processor([rows["text"][position] for position in positions]).items():
                for position, value in zip(positions, values, strict=True):
                    columns[name][position] = value
        return columns

    processor_settings = [
        (each.get_plain_tokenizer().to_str(), each.parser_digests, each.token_budget) for each in processors
    ]
    settings = PARSING_VERSION, repr(processor_settings), fold_index.tobytes()
    texts = dataset.with_format(None).select_columns("text")
    parses = _compute_columns(
        texts, parse_rows, settings, directory, with_indices=True, batch_size=PARSE_BATCH_SIZE, desc="Parsing"
    )
    return replace_columns(dataset, ENCODED_FIELDS, parses)


def add_word_vectors(
    dataset: Dataset, model: GraphTreeModel, directory: Path | None, dtype: torch.dtype | None
) -> Dataset:
    """Run the encoder once over each parsed document, and add its `word_vectors` in float16.

    Args:
        dtype: The autocast type, or `None` for no autocast.
    """
    config = model.config
    checksums = [parameter.double().sum().item() for parameter in model.encoder.parameters()]
    settings = config.window_size, config.sentence_windows, config.sentence_pooling == "cls", str(dtype), checksums

    @torch.inference_mode()
    def encode_rows(rows: dict[str, Any]) -> dict[str, list[bytes]]:
        batch = {name: torch.from_numpy(field) for name, field in pad_fields(rows, 0).items()}
        with torch.autocast(model.device.type, dtype, enabled=dtype is not None):
            vectors = model.eval().encode_words(model.read_layout(batch)).half().cpu()
        return {
            "word_vectors": [part.numpy().tobytes() for part in vectors.split(batch["word_index"].amax(1).tolist())]
        }

    parses = dataset.with_format(None).select_columns([name for name in TOKEN_FIELDS if name in dataset.column_names])
    sizes = {"batch_size": ENCODE_BATCH_SIZE, "writer_batch_size": ENCODE_BATCH_SIZE}
    vectors = _compute_columns(parses, encode_rows, repr(settings), directory, desc="Encoding", **sizes)
    return replace_columns(dataset, ["word_vectors"], vectors).with_transform(decode_word_vectors)


def decode_word_vectors(rows: dict[str, Any]) -> dict[str, Any]:
    if "word_vectors" in rows:
        rows["word_vectors"] = [
            np.frombuffer(bytearray(data), np.float16).reshape(max(word_index), -1)
            for data, word_index in zip(rows["word_vectors"], rows["word_index"], strict=True)
        ]
    return rows
