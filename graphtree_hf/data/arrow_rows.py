"""Read Arrow data: Parquet files, the files of `save_to_disk`, and Hub data sets."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Any

import datasets
import pyarrow
from pyarrow import ipc, parquet

from .errors import DataError, create_length_error
from .limits import get_row_limit
from .options import ReadOptions
from .rows import UNLABELLED, Row, create_oversized_row, is_same_name

BATCH_SIZE = 64
MAX_UTF8_BYTES = 4
MAX_COMPRESSION_RATIO = 200
"""Far above that of prose. It bounds the memory for a Parquet row group by the size of the file."""


def _get_class_names(features: datasets.Features) -> dict[str, list[str]]:
    """The names of each column that is a `ClassLabel` or a list of them."""
    item_features = {column: getattr(feature, "feature", feature) for column, feature in features.items()}
    return {column: item.names for column, item in item_features.items() if isinstance(item, datasets.ClassLabel)}


def _get_schema_features(schema: pyarrow.Schema) -> datasets.Features:
    has_features = b"huggingface" in (schema.metadata or {})
    return datasets.Features.from_arrow_schema(schema) if has_features else datasets.Features()


def _decode_class_ids(value: Any, names: list[str], location: str) -> Any:
    if isinstance(value, list):
        decoded = [_decode_class_ids(item, names, location) for item in value]
        return UNLABELLED if UNLABELLED in decoded else decoded
    if value is None or value < 0:
        return UNLABELLED
    if value >= len(names):
        raise DataError(f"{location}: the class id is {value}, but its ClassLabel has {len(names)} names.")
    return names[value]


def read_batch_rows(
    batches: Iterable[pyarrow.RecordBatch], features: datasets.Features, source: str, options: ReadOptions
) -> Iterator[Row]:
    """The rows of `batches`, with the ids in `ClassLabel` columns replaced by their names."""
    class_names, limit, numbers = _get_class_names(features), get_row_limit(options, MAX_UTF8_BYTES), count(1)
    for batch in batches:
        texts = batch.select([name for name in batch.schema.names if is_same_name(name, options.text_column)])
        step = BATCH_SIZE if texts.nbytes <= limit else 1
        for offset in range(0, len(batch), step):
            if step == 1 and texts.slice(offset, 1).nbytes > limit:
                yield create_oversized_row(source, next(numbers), options)
                continue
            for cells in batch.slice(offset, step).to_pylist():
                row = Row(source, next(numbers), cells)
                for column, names in class_names.items():
                    cells[column] = _decode_class_ids(cells[column], names, row.location)
                yield row


def _check_row_group(group: parquet.RowGroupMetaData, location: str, options: ReadOptions) -> None:
    """Parquet decompresses whole pages, and records the size of no single cell. Check the text column's total."""
    limit = get_row_limit(options, MAX_UTF8_BYTES)
    for column in map(group.column, range(group.num_columns)):
        if not is_same_name(column.path_in_schema.removesuffix(".list.element"), options.text_column):
            continue
        size, compressed_size = column.total_uncompressed_size, column.total_compressed_size
        if size > max(group.num_rows, 1) * limit:
            raise create_length_error(f"in {location}", options)
        if size > limit + MAX_COMPRESSION_RATIO * compressed_size:
            raise DataError(
                f"The texts in {location} expand from {compressed_size:,} to {size:,} bytes, so one is probably over "
                f"the limit of {options.max_characters:,} characters. Raise it with --max-characters."
            )


def read_parquet_rows(file: IO[bytes], source: str, options: ReadOptions) -> Iterator[Row]:
    reader = parquet.ParquetFile(file)

    def read_batches() -> Iterator[pyarrow.RecordBatch]:
        row_count = 0
        for index in range(reader.num_row_groups):
            group = reader.metadata.row_group(index)
            _check_row_group(group, f"rows {row_count + 1} to {row_count + group.num_rows} of {source}", options)
            yield from reader.iter_batches(BATCH_SIZE, row_groups=[index])
            row_count += group.num_rows

    return read_batch_rows(read_batches(), _get_schema_features(reader.schema_arrow), source, options)


def read_arrow_rows(file: IO[bytes], source: str, options: ReadOptions) -> Iterator[Row]:
    reader = ipc.open_stream(file)
    return read_batch_rows(reader, _get_schema_features(reader.schema), source, options)
