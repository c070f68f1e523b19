"""Convert text to the model's inputs, and save the tokenizer with its parsers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, BatchEncoding, TokenizersBackend
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy, TensorType

from .checkpoint_format import FORMAT_VERSION, SHIM_MODULE, NoRemoteCodeExportMixin, check_format_version, write_shim
from .field_names import TOKEN_FIELDS
from .padding import pad_fields
from .parsing import Document, Sentence
from .parsing.document import Span
from .parsing.parser_file import ParserFile
from .parsing.parsers import BUNDLED, Parsers, is_spacy_doc
from .parsing.token_alignment import build_token_fields, merge_added_tokens, tokenize_words, truncate
from .token_budget import (
    MIN_TOKEN_BUDGET,
    Passages,
    blank_spans,
    load_passage_scorer,
    merge_adjacent_spans,
    select_passages,
    tokenize_passages,
)

FILE_NAMES = {
    "dependency": "dependency_parser.safetensors",
    "constituency": "constituency_parser.safetensors",
    "passage_scorer": "passage_scorer.safetensors",
}
MAX_CHARACTERS = 10_000_000
# An empty document is one unknown word, so that every document has a sentence.
EMPTY_SENTENCE = Sentence(words=[""], word_spans=[(0, 0)], spaces=[True], heads=[0], phrases=[(0, 1)])


class PreparedDocument(NamedTuple):
    """A document after passage selection and parsing."""

    document: Document
    """The whole text, with the sentences that the network reads."""
    passages: Passages | None
    """The tokens of the whole text, if the processor returns `ngram_ids`."""
    skipped_spans: list[Span]
    """The parts of the text that the token budget left out."""


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple) and np.ndim(value) == 0


class GraphTreeProcessor(NoRemoteCodeExportMixin, TokenizersBackend):
    """An encoder's tokenizer with a dependency parser, a constituency parser and an optional token budget.

    It is called, padded and saved like a tokenizer, so `Trainer` and `pipeline` take it as one. It has no length
    limit but `max_characters`, past which it raises, and it truncates only when given a `max_length`.
    """

    parser_device: str | torch.device | None = None
    """The device of benepar. It is not saved."""
    worker_count: int | None = None
    """The number of parsing processes; by default one for each core, once there is enough text. It is not saved."""

    vocab_files_names: ClassVar[dict[str, str]] = {
        "tokenizer_file": "tokenizer.json",
        **{f"{kind}_file": name for kind, name in FILE_NAMES.items()},
    }

    def __init__(
        self,
        parsers: Parsers | None = None,
        max_characters: int = MAX_CHARACTERS,
        token_budget: int | None = None,
        format_version: int = FORMAT_VERSION,
        **kwargs: Any,
    ) -> None:
        check_format_version(format_version, "tokenizer_config.json")
        paths = {kind: kwargs.pop(f"{kind}_file", None) for kind in FILE_NAMES}
        digests, files = kwargs.pop("parser_digests", None), {}
        if parsers is None:
            if digests is None:
                raise ValueError(
                    f"{kwargs.get('name_or_path') or 'This'} is not a saved GraphTreeProcessor: it has no "
                    "tokenizer_config.json that names parsers. For a new one, call from_encoder_pretrained."
                )
            if kwargs.get("tokenizer_file") is None:
                raise ValueError("The checkpoint has no tokenizer.json. Copy it again, with all its files.")
            files = {kind: ParserFile.read(paths[kind], FILE_NAMES[kind], digests[kind]) for kind in digests}
            parsers = Parsers(files.get("dependency"), files.get("constituency"))
        self.parsers, self.passage_scorer = parsers, files.get("passage_scorer")
        self.max_characters, self.token_budget = max_characters, token_budget
        reference = f"{SHIM_MODULE}.{GraphTreeProcessor.__name__}"
        kwargs |= {
            "auto_map": {"AutoTokenizer": [None, reference], "AutoProcessor": reference},
            "processor_class": GraphTreeProcessor.__name__,
            "parser_digests": self.parser_digests,
            "split_special_tokens": True,
        }
        super().__init__(
            max_characters=max_characters, token_budget=token_budget, format_version=FORMAT_VERSION, **kwargs
        )

    @property
    def token_budget(self) -> int | None:
        """The number of tokens that the parsers and the network read of each document; `None` for all."""
        return self._token_budget

    @token_budget.setter
    def token_budget(self, value: int | None) -> None:
        if value and (not isinstance(value, int) or value < MIN_TOKEN_BUDGET):
            raise ValueError(f"token_budget={value!r} must be an integer of at least {MIN_TOKEN_BUDGET}, or None.")
        self._token_budget = value or None

    @property
    def model_input_names(self) -> list[str]:
        is_absent = {"dependency_heads": not self.parsers.dependency, "phrase_depths": not self.parsers.constituency}
        names = [name for name in TOKEN_FIELDS if not is_absent.get(name)]
        return [*names, "ngram_ids"] if self.token_budget or self.passage_scorer else names

    @model_input_names.setter
    def model_input_names(self, _: list[str]) -> None:
        """Ignore the saved value, which the base class assigns: the fields follow from the parsers and the budget."""

    @property
    def parser_digests(self) -> dict[str, str]:
        return {kind: file.digest for kind, file in self._get_files().items()}

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Leave tokenizer.json whole. The default rebuilds it, and loses the pre-tokenizer."""
        return kwargs

    @classmethod
    def from_encoder_pretrained(
        cls,
        encoder: str | PathLike[str],
        spacy_model: Any = "en_core_web_sm",
        benepar_model: str | PathLike[str] | None = BUNDLED,
        max_characters: int = MAX_CHARACTERS,
        token_budget: int | None = None,
        **hub_arguments: Any,
    ) -> Self:
        """Build a new processor for an encoder.

        Args:
            encoder: A Hub id or a directory.
            spacy_model: An installed package, a directory, a Hub id or a loaded pipeline; or `None` for no parsers,
                in which case rules find the sentences and words, for a model without trees.
            benepar_model: `"bundled"`, a published model's name or directory, a file from `recipes/train_parser.py`,
                or `None` for dependency trees alone.
            max_characters: The length of the longest document to accept.
            token_budget: Parse and encode only about this many tokens of a document, in the passages that the n-gram
                head scores highest. `GraphTreeTrainer` fits that head.
            hub_arguments: `revision`, `token` and the other download arguments.
        """
        tokenizer = AutoTokenizer.from_pretrained(encoder, **hub_arguments)
        if isinstance(tokenizer, GraphTreeProcessor):
            raise ValueError(f"{encoder} is a Graph-Tree checkpoint. Load it with from_pretrained.")
        has_two_special_tokens = len(tokenizer("")["input_ids"]) == 2
        if not (tokenizer.is_fast and has_two_special_tokens) or None in (
            tokenizer.pad_token_id,
            tokenizer.unk_token_id,
        ):
            raise ValueError(
                f"{encoder} is not a BERT-like encoder: its tokenizer must be a fast one, open and close a text with "
                "special tokens, and have padding and unknown tokens. Use one such as FacebookAI/roberta-base."
            )
        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_padding()
        backend.no_truncation()
        parsers = Parsers.from_models(spacy_model, benepar_model, **hub_arguments)
        return cls(parsers, max_characters, token_budget, tokenizer_object=backend, **tokenizer.special_tokens_map)

    def get_plain_tokenizer(self) -> Tokenizer:
        """Return the backend tokenizer without the padding and truncation that inherited methods leave set on it."""
        if self._tokenizer.padding or self._tokenizer.truncation:
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
        return self._tokenizer

    def parse(self, document: Any) -> Document:
        """Return all sentences and trees of one text, list of paragraphs, spaCy `Doc` or `Document`."""
        (parsed,) = self._parse_documents([document])
        return parsed

    def _parse_documents(self, documents: Sequence[Any]) -> Iterator[Document]:
        for parsed in self.parsers.parse(documents, self.max_characters, self.parser_device, self.worker_count):
            yield Document(parsed.text, merge_added_tokens(self.get_plain_tokenizer(), parsed.sentences))

    def prepare_documents(self, documents: Sequence[Any]) -> Iterator[PreparedDocument]:
        """Apply the token budget to each of `documents`, and parse what it selects."""
        if "ngram_ids" not in self.model_input_names:
            return (PreparedDocument(parsed, None, []) for parsed in self._parse_documents(documents))
        texts = self.parsers.check_documents(documents, self.max_characters)
        passages = [tokenize_passages(self.get_plain_tokenizer(), text, self.token_budget) for text in texts]
        skipped = [self._find_skipped_spans(each) for each in passages]
        selected = [
            self._remove_spans(document, text, spans) if spans else document
            for document, text, spans in zip(documents, texts, skipped, strict=True)
        ]
        parsed = (replace(each, text=text) for each, text in zip(self._parse_documents(selected), texts, strict=True))
        return map(PreparedDocument, parsed, passages, skipped)

    def _find_skipped_spans(self, passages: Passages) -> list[Span]:
        if not self.token_budget or len(passages.token_ids) <= self.token_budget:
            return []
        if self.passage_scorer is None:
            raise ValueError(
                f"A document has {len(passages.token_ids):,} tokens, over token_budget={self.token_budget}, and this "
                "processor has no n-gram weights to select passages with. Give GraphTreeTrainer the data set with its "
                "text column, unparsed, or train with --token-budget."
            )
        is_selected = select_passages(passages, load_passage_scorer(self.passage_scorer), self.token_budget)
        return merge_adjacent_spans(passages.spans, ~is_selected)

    def _remove_spans(self, document: Any, text: str, spans: Sequence[Span]) -> str | Document:
        remaining = blank_spans(text, spans)
        if not (isinstance(document, Document) or is_spacy_doc(document)):
            return remaining
        sentences = self.parse(document).sentences
        return Document(text, [sentence for sentence in sentences if remaining[slice(*sentence.span)].strip()])

    def encode_document(self, prepared: PreparedDocument, max_length: int | None = None) -> dict[str, np.ndarray]:
        """Return the unpadded fields of one document, truncated to `max_length` if that is given."""
        tokenizer, sentences = self.get_plain_tokenizer(), prepared.document.sentences or [EMPTY_SENTENCE]
        tokens = tokenize_words(tokenizer, sentences, self.unk_token_id, set(self.all_special_ids))
        if max_length is not None:
            sentences, tokens = truncate(sentences, tokens, max_length - 2, self.truncation_side)
        opening, closing = tokenizer.encode("").ids
        fields = build_token_fields(sentences, tokens, (opening, closing))
        if prepared.passages is not None:
            ids = prepared.passages.token_ids.astype(np.int32) + 1
            if max_length is not None:
                ids = ids[: max_length - 2] if self.truncation_side == "right" else ids[2 - max_length :]
            fields["ngram_ids"] = ids if len(ids) else np.zeros(1, dtype=np.int32)
        return {name: fields[name] for name in self.model_input_names if name in fields}

    def __call__(
        self,
        text: Any = None,
        text_pair: None = None,
        *,
        padding: bool | str | PaddingStrategy = False,
        truncation: bool | str | TruncationStrategy | None = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: str | TensorType | None = None,
        return_length: bool = False,
        return_offsets_mapping: bool = False,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Encode a document, or a list of documents. Each is anything that `parse` takes.

        As with a tokenizer, a list of strings is a batch. One document of paragraphs is `[paragraphs]`.

        Two calls answer as the encoder's tokenizer does, for tools such as SHAP that mask tokens in the text. With
        `return_offsets_mapping=True` the result has the whole text's tokens and their spans, and no trees. Unpadded,
        `""` gives the two special tokens; `pad` adds the unknown word that the model reads for an empty document.
        """
        if text_pair is not None:
            raise ValueError("Text pairs are not supported. Pass the two as paragraphs: processor([[first, second]]).")
        accepted = {"add_special_tokens": True, "return_attention_mask": True, "verbose": kwargs.get("verbose")}
        if unsupported := [name for name, value in kwargs.items() if value not in (None, accepted.get(name, False))]:
            raise TypeError(f"GraphTreeProcessor does not support {', '.join(unsupported)}.")
        if return_offsets_mapping:
            padding_settings = {"pad_to_multiple_of": pad_to_multiple_of, "padding_side": padding_side}
            outputs = {"return_tensors": return_tensors, "return_length": return_length, "return_offsets_mapping": True}
            return super().__call__(
                text, padding=padding, truncation=truncation, max_length=max_length, **padding_settings, **outputs
            )
        padding, truncation, max_length, _ = self._get_padding_truncation_strategies(padding, truncation, max_length)
        limit = None if truncation == TruncationStrategy.DO_NOT_TRUNCATE else max_length
        if limit is not None and limit < 3:
            raise ValueError(f"max_length={limit} must be at least 3: two special tokens and one of a word.")

        is_single = isinstance(text, str | bytes | Mapping) or is_spacy_doc(text) or not hasattr(text, "__iter__")
        rows = [self.encode_document(each, limit) for each in self.prepare_documents([text] if is_single else [*text])]
        if isinstance(text, str) and not text and return_tensors is None and padding == PaddingStrategy.DO_NOT_PAD:
            fields = {name: ids[[0, -1]] if name in TOKEN_FIELDS else ids for name, ids in rows[0].items()}
            return BatchEncoding(fields | ({"length": 2} if return_length else {}))
        columns: dict[str, Any] = {name: [row[name] for row in rows] for name in self.model_input_names}
        if return_length:
            columns["length"] = [len(row["input_ids"]) for row in rows]
        if is_single and return_tensors is None:
            columns = {name: values[0] for name, values in columns.items()}
        return self.pad(columns, padding, max_length, pad_to_multiple_of, padding_side, return_tensors=return_tensors)

    def pad(
        self,
        encoded_inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        padding: bool | str | PaddingStrategy = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: str | TensorType | None = None,
        verbose: bool = True,
    ) -> BatchEncoding:
        """Pad encoded documents to one length. This is `Trainer`'s collator. Other columns pass through."""
        if isinstance(encoded_inputs, Mapping):
            columns = dict(encoded_inputs)
        else:
            columns = {name: [row[name] for row in encoded_inputs] for name in encoded_inputs[0]}
        if "input_ids" not in columns:
            raise ValueError(
                f"These rows are not encoded: they have {list(columns)}. Map the processor over them first."
            )
        if not len(columns["input_ids"]):
            return BatchEncoding(columns)
        if _is_scalar(columns["input_ids"][0]):
            batch = self.pad([columns], padding, max_length, pad_to_multiple_of, padding_side, None, return_tensors)
            return BatchEncoding({name: values[0] for name, values in batch.items()})
        if not all(len(ids) and _is_scalar(ids[0]) for ids in columns["input_ids"]):
            raise ValueError(
                "Each row holds several encoded texts. For documents that are lists of paragraphs, map with "
                "batched=True, or call processor([paragraphs])."
            )
        if return_tensors is None and isinstance(columns["input_ids"][0], torch.Tensor):
            return_tensors = TensorType.PYTORCH
        columns = self.fill_empty_documents(columns)

        strategy, _, max_length, _ = self._get_padding_truncation_strategies(padding, None, max_length, verbose=verbose)
        if strategy == PaddingStrategy.DO_NOT_PAD:
            if return_tensors is None:
                return BatchEncoding(columns)
            if len(set(map(len, columns["input_ids"]))) > 1:
                raise ValueError("Documents of different lengths need padding=True to become one tensor.")
            pad_to_multiple_of = None
        width = max_length if strategy == PaddingStrategy.MAX_LENGTH else None
        pad_left = (padding_side or self.padding_side) == "left"
        for name, table in pad_fields(columns, self.pad_token_id, width, pad_to_multiple_of or 1, pad_left).items():
            columns[name] = table if return_tensors or name == "word_vectors" else list(table.astype(np.int32))
        for name, values in columns.items():
            if isinstance(values, list) and isinstance(values[0], torch.Tensor):
                columns[name] = torch.stack(values)
        return BatchEncoding(columns, tensor_type=return_tensors)

    def fill_empty_documents(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Give each row of `columns` that has only the two special tokens the fields of an empty document."""
        filled, is_empty = dict(columns), [len(ids) == 2 for ids in columns["input_ids"]]
        if any(is_empty) and "word_index" in columns:
            for name, values in self.encode_document(PreparedDocument(Document("", []), None, [])).items():
                if name in columns:
                    filled[name] = [values if flag else row for flag, row in zip(is_empty, columns[name], strict=True)]
        return filled

    def _get_files(self) -> dict[str, ParserFile]:
        files = self.parsers.dependency, self.parsers.constituency, self.passage_scorer
        return {kind: file for kind, file in zip(FILE_NAMES, files, strict=True) if file}

    def _save_pretrained(
        self,
        save_directory: str | PathLike[str],
        file_names: tuple[str, ...],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
    ) -> tuple[str, ...]:
        paths = [*super()._save_pretrained(save_directory, file_names, legacy_format, filename_prefix)]
        for kind, file in self._get_files().items():
            paths.append(str(Path(save_directory, "-".join(filter(None, [filename_prefix, FILE_NAMES[kind]])))))
            Path(paths[-1]).write_bytes(file.data)
        return (*paths, write_shim(save_directory))

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike[str], *args: Any, **kwargs: Any) -> Self:
        """Load a saved processor, with its parsers, from a directory or a Hub id."""
        try:
            return super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"tokenizer.json or tokenizer_config.json in {pretrained_model_name_or_path} is truncated or corrupt "
                f"({error}). Copy both again."
            ) from None
