"""Run both parsers on one batch, in this process."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .document import Sentence
from .parser_file import ParserFile
from .segmentation import Block

MAX_SENTENCE_WORDS = 80
"""The longest sentence that the bundled parser was trained on. Longer ones are split."""
MAX_PREPARSED_SENTENCE_WORDS = 250
"""The same limit for sentences that already have phrases. A flat tree's cost is quadratic in its words."""

Batch = Sequence[tuple[int, Block | Sentence]]
"""Text to parse, or sentences to complete, each with the index of its document."""
ParsedBatch = list[tuple[int, Sentence]]

# Loaded parsers are shared by all threads, and a spaCy memory zone frees words that another thread could be using.
_parser_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_parser_lock.acquire, after_in_parent=_parser_lock.release, after_in_child=_parser_lock.release
    )


def split_long_sentence(sentence: Sentence) -> Iterator[Sentence]:
    return sentence.split(MAX_PREPARSED_SENTENCE_WORDS if sentence.phrases else MAX_SENTENCE_WORDS)


@dataclass(frozen=True)
class BatchParser:
    """A picklable function from a `Batch` to its sentences. It loads each parser when it first needs it."""

    dependency: ParserFile | None
    constituency: ParserFile | None
    device: str = "cpu"

    def __call__(self, batch: Batch) -> ParsedBatch:
        with _parser_lock:
            return self._add_phrases(self._find_sentences(batch))

    def _find_sentences(self, batch: Batch) -> ParsedBatch:
        parsed_blocks: Iterator[list[Sentence]] = iter(())
        if blocks := [item for _, item in batch if isinstance(item, Block)]:
            from .dependency import load_pipeline, parse_blocks

            parsed_blocks = iter(parse_blocks(load_pipeline(self.dependency), blocks))
        return [
            (document_index, part)
            for document_index, item in batch
            for sentence in (next(parsed_blocks) if isinstance(item, Block) else [item])
            for part in split_long_sentence(sentence)
        ]

    def _add_phrases(self, batch: ParsedBatch) -> ParsedBatch:
        if self.constituency is None or all(sentence.phrases for _, sentence in batch):
            return batch
        from .constituency import add_phrases, load_parser

        document_indices, sentences = zip(*batch, strict=True)
        parser = load_parser(self.constituency, self.device)
        return list(zip(document_indices, add_phrases(parser, sentences), strict=True))
