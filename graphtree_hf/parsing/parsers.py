"""The entry point of parsing: documents in, sentences with trees out."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.utils.logging import tqdm

from ..size_batches import batch_by_size
from . import PARSING_VERSION, workers
from .batch_parser import Batch, BatchParser, ParsedBatch, split_long_sentence
from .conllu import validate_document
from .document import Document, Sentence
from .parser_file import ParserFile
from .segmentation import Block, split_into_blocks
from .word_rules import split_into_sentences

BUNDLED = "bundled"
BUNDLED_PATH = Path(__file__).parent / "bundled" / "benepar.safetensors"
# A call is cut into batches by its length alone, so that the number of workers cannot change a rounding error.
TARGET_BATCH_COUNT = 16
MIN_BATCH_CHARACTERS = 16_000
MAX_BATCH_CHARACTERS = 50_000
PROGRESS_BAR_OPTIONS = {
    "desc": "Parsing",
    "unit": "char",
    "unit_scale": True,
    "delay": 3,
    "leave": False,
    "disable": None,
}

Device = str | torch.device | None


def is_spacy_doc(value: object) -> bool:
    # Another thread may be in the middle of importing spaCy, so the attribute can be missing.
    return isinstance(value, getattr(sys.modules.get("spacy.tokens"), "Doc", ()))


def _is_preparsed(document: object) -> bool:
    return isinstance(document, Document) or is_spacy_doc(document)


def get_text(document: object, name: str) -> str:
    """Return the text that a document's spans index. Paragraphs are joined by a blank line."""
    if isinstance(document, str):
        return document
    if _is_preparsed(document):
        return document.text  # type: ignore[attr-defined]
    if isinstance(document, list | tuple | np.ndarray):
        for index, paragraph in enumerate(document):
            if not isinstance(paragraph, str):
                raise TypeError(f"Paragraph {index} of {name} is {paragraph!r:.60}, not a text.")
        return "\n\n".join(document)
    raise TypeError(
        f"Expected a text, but {name} is {document!r:.60} ({type(document).__name__}). Pass a string, a list of "
        "paragraphs, a spaCy Doc or a parsed Document."
    )


@dataclass(frozen=True)
class Parsers:
    """The parsers' files. Loaded parsers and workers are module-level state, so parsing never changes this hash."""

    dependency: ParserFile | None
    constituency: ParserFile | None
    version: int = PARSING_VERSION
    """An instance field, so that it is pickled, and is part of the fingerprint of `datasets.map`."""

    @classmethod
    def from_models(cls, spacy_model: Any, benepar_model: str | os.PathLike[str] | None, **hub: Any) -> "Parsers":
        """Read the parsers that `GraphTreeProcessor.from_encoder_pretrained` names.

        Args:
            spacy_model: `None` for no parser at all: sentences and words then come from rules.
            hub: Download arguments. Those that are not specific to one repository apply to `spacy_model`.
        """
        if spacy_model is None:
            if benepar_model not in (None, BUNDLED):
                raise ValueError(
                    f"benepar_model={str(benepar_model)!r} needs spaCy's words, but spacy_model=None. Pass a "
                    "spacy_model, or benepar_model=None."
                )
            return cls(None, None)
        from .dependency import pack_pipeline

        dependency = pack_pipeline(spacy_model, **hub)
        if benepar_model is None:
            return cls(dependency, None)
        path = BUNDLED_PATH if benepar_model == BUNDLED else Path(benepar_model)
        if path.suffix == ".safetensors":
            constituency = ParserFile.from_bytes(path.read_bytes())
        else:
            from .constituency import pack_published_model

            constituency = pack_published_model(str(benepar_model))
        parsers = cls(dependency, constituency)
        parsers._check_language(dependency.description["language"], "spaCy pipeline")
        return parsers

    def _check_language(self, language: str, source: str) -> None:
        if self.constituency and (expected := self.constituency.description["language"]) not in (None, language):
            raise ValueError(
                f"The benepar model is for language {expected!r} and the {source} for {language!r}. Pass a "
                "benepar_model for that language, or benepar_model=None for dependency trees alone."
            )

    @staticmethod
    def check_documents(
        documents: Sequence[object], max_characters: int, names: Sequence[str] | None = None
    ) -> list[str]:
        """Return the documents' texts, or raise an error that names the first one that is not text or is too long."""
        names = names or (["the document"] if len(documents) == 1 else [f"document {i}" for i in range(len(documents))])
        texts = [get_text(document, name) for document, name in zip(documents, names, strict=True)]
        for text, name in zip(texts, names, strict=True):
            if len(text) > max_characters:
                raise ValueError(
                    f"The limit is {max_characters:,} characters, and {name} has {len(text):,}. "
                    "Raise it with the processor's max_characters, or --max-characters."
                )
        return texts

    def parse(
        self, documents: Sequence[object], max_characters: int, device: Device = None, worker_count: int | None = None
    ) -> Iterator[Document]:
        """Yield the parsed documents in order. The types and lengths of all are checked before any is parsed.

        Args:
            device: Where benepar runs. By default a model with a pretrained encoder runs on the GPU, if there is one,
                and any other on the CPU.
            worker_count: The number of processes; 1 parses in this one. By default there is one for each available
                core, once this process has been given `workers.MIN_CHARACTERS_FOR_WORKERS` characters.
        """
        texts = self.check_documents(documents, max_characters)
        if self.dependency is None:
            for document, text in zip(documents, texts, strict=True):
                sentences = self._get_sentences(document) if _is_preparsed(document) else split_into_sentences(text)
                yield Document(text, [part for sentence in sentences for part in split_long_sentence(sentence)])
            return

        items: Iterator[tuple[int, Block | Sentence]] = (
            (index, item)
            for index, (document, text) in enumerate(zip(documents, texts, strict=True))
            for item in (self._get_sentences(document) if _is_preparsed(document) else split_into_blocks(text))
        )
        # Spaces take no time to parse, and a token budget replaces most of a long text with them.
        character_count = sum(len(text) - text.count(" ") for text in texts)
        batch_size = min(max(character_count // TARGET_BATCH_COUNT, MIN_BATCH_CHARACTERS), MAX_BATCH_CHARACTERS)
        batches = batch_by_size(items, lambda item: _count_characters(item[1]), batch_size)
        finished_count, sentences = 0, []
        with tqdm(total=character_count, **PROGRESS_BAR_OPTIONS) as progress:
            for parsed_batch in self._parse_batches(batches, character_count, device, worker_count):
                for document_index, sentence in parsed_batch:
                    while finished_count < document_index:
                        yield Document(texts[finished_count], sentences)
                        finished_count, sentences = finished_count + 1, []
                    sentences.append(sentence)
                progress.update(sum(len("".join(sentence.words)) for _, sentence in parsed_batch))
        for text in texts[finished_count:]:
            yield Document(text, sentences)
            sentences = []

    def start_workers(self, device: Device = None, worker_count: int | None = None) -> None:
        """Start the workers that `parse` uses with these arguments, and wait until they can take text."""
        if pool := self._get_pool(self._resolve_device(device), worker_count):
            pool.start()
            pool.wait_until_ready()

    def _get_sentences(self, document: Any) -> list[Sentence]:
        """Return the validated sentences of a `Document` or a spaCy `Doc`."""
        if not isinstance(document, Document):
            if not document.has_annotation("DEP") and len(document):
                raise ValueError("This spaCy Doc has no dependency parse. Run a parser on it, or pass doc.text.")
            from .dependency import extract_sentences

            self._check_language(document.lang_, "Doc")
            text = document.text
            document = Document(text, list(extract_sentences(document, text, np.arange(len(text)))))
        sentences = validate_document(document).sentences
        if self.dependency is None:
            return [replace(sentence, heads=[], phrases=[]) for sentence in sentences]
        if not all(sentence.heads for sentence in sentences):
            raise ValueError("This Document has a sentence without heads, and the processor uses trees. Pass its text.")
        return sentences

    def _resolve_device(self, device: Device) -> str:
        # CUDA cannot be initialized in a forked process.
        if self.constituency is None or workers.is_forked():
            return "cpu"
        if device is not None:
            return str(device)
        if torch.cuda.is_available() and "encoder" in self.constituency.description:
            return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
        return "cpu"

    def _get_pool(self, device: str, worker_count: int | None) -> workers.WorkerPool | None:
        worker_count = workers.resolve_worker_count(worker_count)
        if worker_count == 1 or self.dependency is None:
            return None
        # Workers use no GPU: each would need its own context and copy of the weights.
        return workers.get_pool(
            BatchParser(self.dependency, self.constituency if device == "cpu" else None), worker_count
        )

    def _parse_batches(
        self, batches: Iterable[Batch], character_count: int, device: Device, worker_count: int | None
    ) -> Iterator[ParsedBatch]:
        if workers.is_forked():
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them hangs.
        parser = BatchParser(self.dependency, self.constituency, self._resolve_device(device))
        pool = self._get_pool(parser.device, worker_count)
        if pool is None:
            return map(parser, batches)
        pool.character_count += character_count
        if worker_count is not None or pool.character_count >= workers.MIN_CHARACTERS_FOR_WORKERS:
            pool.start()
        return pool.map(batches) if parser.device == "cpu" else map(parser, pool.map(batches))


def _count_characters(item: Block | Sentence) -> int:
    return len(item.text) if isinstance(item, Block) else item.span[1] - item.span[0]
