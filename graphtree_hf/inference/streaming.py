"""Stream documents through a processor and a model, in order.

Documents are read in chunks. A background thread encodes the next chunk, in one processor call, while the model runs
on the current one in batches of similar length.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..data.errors import DataError
from ..data.options import ON_ERROR_MODES
from ..data.rows import is_blank
from ..parsing.parsers import get_text
from ..processing_graphtree import PreparedDocument
from ..size_batches import batch_by_length, batch_by_size
from .precision import create_autocast_context
from .prefetch import batch_with_timeout, map_with_prefetch
from .sharding import map_on_all_ranks

CHUNK_CHARACTERS_PER_CORE = 150_000
CHUNK_DOCUMENTS_PER_CORE = 128
CPU_BATCH_TOKENS = 16_384
ACCELERATOR_BATCH_TOKENS = 131_072
"""The limit on a batch's padded size. The model divides a batch further to fit the device's memory."""
NON_FINITE_MESSAGE = "The model's logits are NaN or infinite."


class BlankDocumentError(DataError):
    """A document has no text, so it gets no label. It never stops a stream."""


@dataclass(frozen=True)
class DocumentResult:
    """A document with either its `[label_count]` logits or the reason why it has none."""

    id: Any
    document: Any
    logits: np.ndarray | None = None
    error: Exception | None = None
    summary: Any = None
    """The document's value from the `summarize_batch` of `stream_results`."""


class EncodedDocument(NamedTuple):
    prepared: PreparedDocument
    fields: dict[str, np.ndarray]
    """The unpadded inputs of the model."""


BatchSummarizer = Callable[[Any, Sequence[EncodedDocument]], Iterable[Any]]
"""Maps the model's output with `output_sentences=True`, and the documents of that batch, to one value for each."""


@contextmanager
def use_eval_mode(model: torch.nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, then restore each submodule's own mode."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, is_training in modes:
            module.training = is_training


def _count_characters(identified_document: tuple[Any, Any]) -> int:
    try:
        return len(get_text(identified_document[1], "the document"))
    except TypeError:  # `_encode_documents` reports it.
        return 0


def _encode_documents(processor: Any, documents: Sequence[Any]) -> list[Any]:
    """Return each document's `EncodedDocument`, or its exception. A call that fails is bisected to find the cause."""
    try:
        return [
            BlankDocumentError("The text is empty or blank.")
            if is_blank(prepared.document.text)
            else EncodedDocument(prepared, processor.encode_document(prepared))
            for prepared in (processor.prepare_documents(documents) if documents else ())
        ]
    except (ValueError, TypeError) as error:
        if len(documents) == 1:
            return [error]
        middle = len(documents) // 2
        return _encode_documents(processor, documents[:middle]) + _encode_documents(processor, documents[middle:])


def _encode_chunk(
    processor: Any, max_batch_tokens: int, keep_encoded: bool, documents: Sequence[Any]
) -> tuple[list[Any], list[tuple[list[int], Any]]]:
    """Return each document's exception, `EncodedDocument` or `None`, and the padded batches with their indices."""
    readable = [index for index, document in enumerate(documents) if not isinstance(document, Exception)]
    rows = list(documents)
    for index, row in zip(readable, _encode_documents(processor, [documents[i] for i in readable]), strict=True):
        rows[index] = row
    encoded = [index for index in readable if not isinstance(rows[index], Exception)]
    # With a token budget, the longest field is not `input_ids`.
    lengths = [max(np.size(values) for values in rows[index].fields.values()) for index in encoded]
    batch_indices = [[encoded[i] for i in batch] for batch in batch_by_length(lengths, max_batch_tokens)]
    batches = [(each, processor.pad([rows[i].fields for i in each], return_tensors="pt")) for each in batch_indices]
    return [row if keep_encoded or isinstance(row, Exception) else None for row in rows], batches


def _compute_chunk_outputs(
    model: Any, processor: Any, bf16: bool | None, summarize_batch: BatchSummarizer | None, chunks: Iterable[list[Any]]
) -> Iterator[list[Any]]:
    """For each chunk, yield each document's `(logits, summary)` or exception."""
    max_batch_tokens = CPU_BATCH_TOKENS if model.device.type == "cpu" else ACCELERATOR_BATCH_TOKENS
    encode_chunk = partial(_encode_chunk, processor, max_batch_tokens, summarize_batch is not None)
    for outputs, batches in map_with_prefetch(encode_chunk, chunks):
        batch_logits = []
        summaries: dict[int, Any] = {}
        with use_eval_mode(model), torch.inference_mode():
            for indices, inputs in batches:
                with create_autocast_context(model.device, bf16):
                    output = model(**inputs.to(model.device), output_sentences=summarize_batch is not None)
                batch_logits.append(output.logits)
                if summarize_batch:
                    summaries.update(zip(indices, summarize_batch(output, [outputs[i] for i in indices]), strict=True))
        # Copying to the host waits for the device, so it follows the last forward pass.
        for (indices, _), logits in zip(batches, batch_logits, strict=True):
            for index, row in zip(indices, logits.float().cpu().numpy(), strict=True):
                is_finite = np.isfinite(row).all()
                outputs[index] = (row, summaries.get(index)) if is_finite else FloatingPointError(NON_FINITE_MESSAGE)
        yield outputs


def _split_into_chunks(documents: Iterable[tuple[Any, Any]], timeout: float | None) -> Iterator[list[tuple[Any, Any]]]:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = CHUNK_CHARACTERS_PER_CORE * core_count, CHUNK_DOCUMENTS_PER_CORE * core_count
    if timeout is None:
        return batch_by_size(documents, _count_characters, *limits)
    return batch_with_timeout(documents, _count_characters, *limits, timeout)


def stream_results(
    model: Any,
    processor: Any,
    documents: Iterable[tuple[Any, Any]],
    *,
    on_error: str = "stop",
    bf16: bool | None = None,
    timeout: float | None = None,
    is_sharded: bool = False,
    summarize_batch: BatchSummarizer | None = None,
) -> Iterator[DocumentResult]:
    """Yield a result for each `(id, document)`. Any exception is raised after the results that precede it.

    Args:
        documents: A document is anything that the processor takes, or the exception from reading it.
        on_error: For a document that cannot be classified, `"stop"` raises and `"record"` yields the error.
        bf16: Whether to autocast to bfloat16. `None` means on a GPU that supports it.
        timeout: The seconds to wait for a chunk to fill, for a live source. `documents` is then iterated in a
            background thread. `None` iterates it in the calling thread and waits for full chunks.
        is_sharded: Divide the work among the ranks of `torch.distributed`, as `map_on_all_ranks` does.
        summarize_batch: Computes each result's `summary` from the same forward pass, on the rank that ran it.
    """
    if on_error not in ON_ERROR_MODES:
        raise ValueError(f"on_error={on_error!r} is not one of {ON_ERROR_MODES}.")
    read_errors: list[Exception] = []
    pending_chunks: deque[list[tuple[Any, Any]]] = deque()

    def read_until_error() -> Iterator[tuple[Any, Any]]:
        try:
            yield from ((document_id, document) for document_id, document in documents)
        except Exception as error:
            read_errors.append(error)

    def read_chunks() -> Iterator[list[Any]]:
        for chunk in _split_into_chunks(read_until_error(), timeout):
            pending_chunks.append(chunk)
            yield [document for _, document in chunk]

    compute_outputs = partial(_compute_chunk_outputs, model, processor, bf16, summarize_batch)
    for outputs in map_on_all_ranks(compute_outputs, read_chunks()) if is_sharded else compute_outputs(read_chunks()):
        for (document_id, document), output in zip(pending_chunks.popleft(), outputs, strict=True):
            if not isinstance(output, Exception):
                yield DocumentResult(document_id, document, logits=output[0], summary=output[1])
            elif on_error == "record" or isinstance(output, BlankDocumentError):
                yield DocumentResult(document_id, document, error=output)
            else:
                raise DataError(f"Document {document_id}: {output}") from output
    if read_errors:
        raise read_errors[0]
