"""Build the model and the processor that a run starts from, and check that they suit the corpus."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..configuration_graphtree import GraphTreeConfig
from ..data.corpus import Corpus
from ..data.errors import DataError, format_names
from ..data.labels import Task
from ..modeling_graphtree import GraphTreeForSequenceClassification
from ..problem_types import MULTI_LABEL, REGRESSION
from ..processing_graphtree import GraphTreeProcessor
from .run_identity import CONFIG_FIELDS

logger = logging.getLogger(__name__)

Settings = dict[str, Any]
ModelAndProcessor = tuple[GraphTreeForSequenceClassification, GraphTreeProcessor]

TREE_FIELDS = ("use_dependency_tree", "use_constituency_tree")
ARCHITECTURE_FIELDS = (
    *TREE_FIELDS,
    "encoder_config",
    "hidden_size",
    "num_branches",
    "num_graph_heads",
    "sentence_pooling",
    "document_pooling",
    "num_passes",
)
"""The config fields that determine which weights a model has."""
MAX_UNKNOWN_FRACTION = 0.5
SAMPLE_DOCUMENT_COUNT, SAMPLE_CHARACTER_COUNT = 200, 2000


def match_trees_and_parsers(config: Settings, processor_settings: Settings) -> tuple[Settings, Settings]:
    """Return both with no tree that lacks its parser, and no default parser whose tree is not built."""
    config, parsers = dict(config), dict(processor_settings)
    has_spacy = parsers.get("spacy_model", ...) is not None
    has_benepar = has_spacy and parsers.get("benepar_model", ...) is not None
    for name, value, is_available in (
        ("sentence_pooling", "trees", has_spacy),
        ("use_dependency_tree", True, has_spacy),
        ("use_constituency_tree", True, has_benepar),
    ):
        if config.get(name) == value and not is_available:
            flag = "--benepar-model" if has_spacy else "--spacy-model"
            raise ValueError(f"{name}={value} needs a parser, but {flag} is none. Remove one of them.")
    config = {"use_dependency_tree": has_spacy, "use_constituency_tree": has_benepar} | config
    if not any(config[name] for name in TREE_FIELDS):
        config.setdefault("sentence_pooling", "mean")
    has_trees = config.get("sentence_pooling", "trees") == "trees"
    if not has_trees:
        parsers.setdefault("spacy_model", None)
    if not (has_trees and config["use_constituency_tree"]) and parsers.setdefault("benepar_model", None) is not None:
        raise ValueError(f"--benepar-model {parsers['benepar_model']} is unused without constituency trees. Remove it.")
    return config, parsers


def build_new_model(task: Task, encoder: str, config: Settings, processor_settings: Settings) -> ModelAndProcessor:
    config, processor_settings = match_trees_and_parsers(config, processor_settings)
    model = GraphTreeForSequenceClassification.from_encoder_pretrained(
        encoder, task.names, problem_type=task.problem_type, **config
    )
    return model, GraphTreeProcessor.from_encoder_pretrained(encoder, **processor_settings)


def load_trained_model(checkpoint: str, config: Settings, processor_settings: Settings) -> ModelAndProcessor:
    """Load a model to continue training it. Settings that its weights or parsers depend on cannot change."""
    if names := processor_settings.keys() - {"max_characters", "token_budget"}:
        raise ValueError(f"from_checkpoint={checkpoint} brings its own parsers. Remove {', '.join(sorted(names))}.")
    saved = GraphTreeConfig.from_pretrained(checkpoint)
    for name, value in config.items():
        if name not in CONFIG_FIELDS:
            raise TypeError(f"GraphTreeConfig has no field {name}.")
        if name in ARCHITECTURE_FIELDS and value != getattr(saved, name):
            raise ValueError(f"{name}={value!r} does not fit the weights of {checkpoint}. Remove it.")
    changes = {name: value for name, value in config.items() if name != "class_weights"}  # They need the new labels.
    model = GraphTreeForSequenceClassification.from_pretrained(checkpoint, dtype=torch.float32, **changes)
    processor = GraphTreeProcessor.from_pretrained(checkpoint, **processor_settings)
    processor.passage_scorer = None
    return model, processor


def merge_labels(corpus: Corpus, config: GraphTreeConfig) -> Corpus:
    """Return `corpus` with the labels of `config` first, in their order, followed by its new labels."""
    task, known_names = corpus.task, config.label_names
    if task.problem_type != config.task:
        logger.warning(f"The checkpoint is for {config.task}, so {task.problem_type} gets a new output layer.")
        return corpus
    if task.problem_type == REGRESSION:
        return replace(corpus, task=replace(task, names=known_names)) if len(known_names) == 1 else corpus
    spellings = {name.casefold(): name for name in known_names}
    if known_names == [f"LABEL_{index}" for index in range(len(known_names))]:  # The default of an unnamed label.
        spellings |= {str(index): name for index, name in enumerate(known_names)}
    corpus_names = [name if name in known_names else spellings.get(name.casefold(), name) for name in task.names]
    names = list(dict.fromkeys([*known_names, *corpus_names]))
    if new_names := names[len(known_names) :]:
        logger.info(f"New labels: {format_names(new_names)}")
    label_ids, splits = np.array([names.index(name) for name in corpus_names]), {}
    for name, split in corpus.splits.items():
        if task.problem_type == MULTI_LABEL:
            targets = np.zeros((len(split), len(names)), dtype=split.targets.dtype)
            targets[:, label_ids] = split.targets
        else:
            targets = label_ids[split.targets]
        splits[name] = replace(split, targets=targets)
    return replace(corpus, task=replace(task, names=names), splits=splits)


def set_task(model: Any, processor: GraphTreeProcessor, task: Task, config: Settings) -> None:
    """Give a trained model the labels that `merge_labels` returned. A new label's class weight is 1."""
    weights = model.config.class_weights if task.problem_type == model.config.task else None
    if isinstance(weights, list):
        weights = weights + [1.0] * (len(task.names) - len(weights))
    model.set_labels(task.names, processor, task.problem_type, config.get("class_weights", weights))


def check_corpus(corpus: Corpus, processor: GraphTreeProcessor, encoder_name: str) -> None:
    """Raise if a document is too long, or if most tokens of a sample are outside the encoder's vocabulary."""
    for split in corpus.splits.values():
        processor.parsers.check_documents(
            split.texts, processor.max_characters, [f"document {name}" for name in split.ids]
        )
    texts, tokenizer = corpus.splits["train"].texts, processor.get_plain_tokenizer()
    rows = np.random.default_rng(0).permutation(len(texts))[:SAMPLE_DOCUMENT_COUNT]
    sample = [texts[row][:SAMPLE_CHARACTER_COUNT].encode(errors="replace").decode() for row in rows]
    encodings = tokenizer.encode_batch_fast([" ".join(text.split()) for text in sample], add_special_tokens=False)
    counts = Counter(token_id for encoding in encodings for token_id in encoding.ids)
    # A byte-level tokenizer has no use for its unknown token: it splits an unknown character into bytes.
    unknown_count = sum(
        count
        for token_id, count in counts.items()
        if token_id == processor.unk_token_id or "\N{REPLACEMENT CHARACTER}" in tokenizer.decode([token_id])
    )
    if unknown_count > MAX_UNKNOWN_FRACTION * counts.total():
        raise DataError(
            f"{unknown_count / counts.total():.0%} of the tokens of {corpus.name} are unknown to {encoder_name}. "
            "Pass an --encoder and a --spacy-model for the documents' language, or --spacy-model none."
        )
