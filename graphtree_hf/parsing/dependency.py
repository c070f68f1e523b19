"""Sentences, words and dependency trees, from spaCy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import spacy
import torch
from huggingface_hub import snapshot_download
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Config

from ..hub_ids import is_hub_id
from .document import Sentence
from .parser_file import ParserFile
from .segmentation import Block
from .sentence_rules import find_boundaries

# Components that run after the parser in spaCy's pipelines, or whose output it does not read.
UNUSED_PIPES = ["tagger", "morphologizer", "senter", "attribute_ruler", "lemmatizer", "trainable_lemmatizer", "ner"]
# The string store holds every word that the pipeline has seen. Components restore their own labels when loaded.
UNSAVED_FIELDS = ["meta", "strings"]
# `revision` and `subfolder` describe the encoder's repository, so they are not among these.
DOWNLOAD_ARGUMENTS = ("token", "cache_dir", "local_files_only", "force_download")
MAX_CACHED_LEXEMES = 20_000
# After a closing period, unless that period is part of a date such as "1. 5. 2020".
CERTAIN_SENTENCE_START = re.compile(r"(?<!\b\d)(?<!\b\d\d)\.[\"'”’)]? $")


def _locate_pipeline(name: str, hub_arguments: dict[str, Any]) -> str | Path:
    if Path(name).is_dir():
        # An unpacked package keeps its data in a subdirectory.
        configs = [*Path(name).glob("config.cfg"), *Path(name).glob("*/config.cfg")]
        if not configs:
            raise FileNotFoundError(f"spacy_model={name!r} is not a spaCy pipeline: it has no config.cfg.")
        return configs[0].parent
    if is_hub_id(name):
        arguments = {key: hub_arguments[key] for key in DOWNLOAD_ARGUMENTS if key in hub_arguments}
        return Path(snapshot_download(name, ignore_patterns=["*.whl", "*.tar.gz"], **arguments))
    if not name.isidentifier():
        raise FileNotFoundError(f"spacy_model={name!r} is not a package name, a directory or a Hub id.")
    if not spacy.util.is_package(name):
        raise OSError(
            f"The spaCy model {name!r} is not installed. Run `python -m spacy download {name}`, or pass a directory "
            f'or a Hub id, such as spacy_model="spacy/{name}".'
        )
    return name


def pack_pipeline(model: str | Path | Language, **hub_arguments: Any) -> ParserFile:
    """Serialize a loaded pipeline, or the one in a package, a directory or a Hub repository."""
    if isinstance(model, Language):
        nlp = model
    else:
        nlp = spacy.load(_locate_pipeline(str(model), hub_arguments), exclude=[*UNUSED_PIPES, "strings"])
    name = f"{nlp.lang}_{nlp.meta['name']} {nlp.meta['version']}"
    if not any("token.head" in nlp.get_pipe_meta(pipe).assigns for pipe in nlp.pipe_names):
        raise ValueError(
            f"The spaCy pipeline {name} has no dependency parser. Pass one such as en_core_web_sm, or "
            "spacy_model=None for a model without trees."
        )
    state = torch.frombuffer(bytearray(nlp.to_bytes(exclude=UNSAVED_FIELDS + UNUSED_PIPES)), dtype=torch.uint8)
    return ParserFile.pack({"name": name, "language": nlp.lang, "config": nlp.config.to_str()}, {"state": state})


@lru_cache(maxsize=4)
def load_pipeline(file: ParserFile) -> Language:
    config = Config().from_str(file.description["config"], interpolate=False)
    nlp = spacy.util.load_model_from_config(config, exclude=UNUSED_PIPES, auto_fill=True)
    return nlp.from_bytes(file.load_tensors()["state"].numpy().tobytes(), exclude=UNSAVED_FIELDS)


def extract_sentences(
    doc: Doc, text: str, positions: np.ndarray, can_start: np.ndarray | bool = True
) -> Iterator[Sentence]:
    """Yield the sentences of a parsed `doc`, without whitespace tokens.

    Args:
        text: `doc.text`, which spaCy rebuilds on each access.
        positions: The index in the document's text of each character of `text`.
        can_start: Whether each token may start a sentence.
    """
    table = doc.to_array(["IDX", "LENGTH", "HEAD", "IS_SPACE", "SENT_START"]).astype(np.int64)
    starts, ends, heads = table[:, 0], table[:, 0] + table[:, 1], table[:, 2] + np.arange(len(doc))
    is_word, sentence_index = table[:, 3] == 0, np.cumsum((table[:, 4] == 1) & can_start)
    for index in np.flatnonzero(is_word & ~is_word[heads]):
        for _ in range(len(doc)):
            if is_word[heads[index]] or heads[heads[index]] == heads[index]:
                break
            heads[index] = heads[heads[index]]
    word_indices = np.flatnonzero(is_word)
    if not len(word_indices):
        return
    for tokens in np.split(word_indices, np.flatnonzero(np.diff(sentence_index[word_indices])) + 1):
        # A word whose root is whitespace, or whose head is in another sentence, attaches to the sentence's last root.
        local_heads = np.searchsorted(tokens, heads[tokens]).clip(max=len(tokens) - 1)
        is_root = heads[tokens] == tokens
        is_detached = (tokens[local_heads] != heads[tokens]) | is_root
        local_heads[is_detached] = np.flatnonzero(is_root)[-1] if is_root.any() else is_detached.argmax()
        bounds = list(zip(starts[tokens].tolist(), ends[tokens].tolist(), strict=True))
        original_starts, original_ends = positions[starts[tokens]], positions[ends[tokens] - 1] + 1
        yield Sentence(
            words=[text[start:end] for start, end in bounds],
            word_spans=list(zip(original_starts.tolist(), original_ends.tolist(), strict=True)),
            spaces=[start == 0 or text[start - 1].isspace() for start, _ in bounds],
            heads=local_heads.tolist(),
            phrases=[],
        )


def _attach_periods(doc: Doc, text: str, period_indices: Sequence[int]) -> Doc:
    """Return `doc` with each period at `period_indices` joined to the preceding token.

    A tokenizer exception cannot depend on the next word, as "no." does. `Doc.retokenize` would store a vector for each
    merged token in the vocabulary.
    """
    starts, lengths, has_space, norms = doc.to_array(["IDX", "LENGTH", "SPACY", "NORM"]).T
    is_period = np.isin(starts, period_indices) & np.append(False, has_space[:-1] == 0)
    if not is_period.any():
        return doc
    is_last_part = ~np.append(is_period[1:], False)
    bounds = zip(starts[~is_period].tolist(), (starts + lengths)[is_last_part].tolist(), strict=True)
    merged = Doc(doc.vocab, [text[start:end] for start, end in bounds], (has_space[is_last_part] == 1).tolist())
    return merged.from_array(["NORM"], (norms * is_last_part)[~is_period])  # 0 selects the lexeme's own norm.


def _tokenize(nlp: Language, text: str) -> Doc:
    """Tokenize a block and preset the sentence starts around its list markers and abbreviations."""
    doc = nlp.make_doc(text)
    _, marker_spans, abbreviation_spans = find_boundaries(text)
    if not marker_spans and not abbreviation_spans:
        return doc
    doc = _attach_periods(doc, text, [end - len(". ") for _, end in abbreviation_spans])
    # By character, in spaCy's encoding: 1 starts a sentence, -1 cannot, and 0 is the parser's decision.
    presets = np.zeros(len(text) + 1, dtype=np.int64)
    for start, _ in marker_spans:
        presets[start] = CERTAIN_SENTENCE_START.search(text, max(0, start - 3), start) is not None
    for start, end in marker_spans + abbreviation_spans:
        presets[start + 1 : end + 1] = -1
    presets[0] = 1
    return doc.from_array(["SENT_START"], presets[doc.to_array("IDX")].astype(np.uint64))


def parse_blocks(nlp: Language, blocks: Sequence[Block]) -> list[list[Sentence]]:
    """Return the sentences of each block. Only one thread at a time may use `nlp`."""
    # The first words stay in the vocabulary, because spaCy's tokenizer caches nothing inside a memory zone.
    with nlp.memory_zone() if len(nlp.vocab) > MAX_CACHED_LEXEMES else nullcontext():
        docs = [_tokenize(nlp, block.text) for block in blocks]
        # The parser can leave two roots in a sentence whatever the presets, and spaCy then splits it.
        can_start = [doc.to_array("SENT_START").astype(np.int64) >= 0 for doc in docs]
        return [
            list(extract_sentences(doc, block.text, block.positions, mask))
            for doc, block, mask in zip(nlp.pipe(docs, batch_size=max(len(docs), 1)), blocks, can_start, strict=True)
        ]
