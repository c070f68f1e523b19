"""Phrases, from a benepar model: the bundled one, or a published one such as benepar_en3."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from benepar import nkutil
from benepar.integrations.downloader import locate_model
from benepar.parse_chart import ChartParser
from benepar.retokenization import Retokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from . import chart
from .document import Sentence, normalize_phrases
from .parser_file import ParserFile

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def pack_published_model(name: str) -> ParserFile:
    """Serialize a model in benepar's release layout: config.json, benepar_model.bin and its tokenizer's files."""
    try:
        directory = Path(locate_model(name))
    except LookupError:
        raise FileNotFoundError(
            f"The benepar model {name!r} is not a directory and has not been downloaded. Run "
            f"`python -c \"import benepar; benepar.download('{name}')\"`, or pass the directory that holds it."
        ) from None
    config = json.loads((directory / "config.json").read_text(encoding="utf-8"))
    if "benepar" not in config:
        raise ValueError(f"{directory / 'config.json'} has no 'benepar' section, so {name} is not a benepar model.")
    benepar = config.pop("benepar")
    language_match = re.match(r"benepar_([a-z]{2})", directory.name)
    language = language_match[1] if language_match else "en" if "VBZ" in (benepar["tag_vocab"] or ()) else None
    description = {"name": directory.name, "language": language, "benepar": benepar, "encoder": config}
    with TemporaryDirectory() as tokenizer_directory:
        AutoTokenizer.from_pretrained(directory, trust_remote_code=False).save_pretrained(tokenizer_directory)
        description["files"] = {
            file: json.loads(Path(tokenizer_directory, file).read_bytes()) for file in TOKENIZER_FILES
        }
    weights = torch.load(directory / "benepar_model.bin", map_location="cpu", weights_only=True)
    # Tied weights share memory, which safetensors refuses.
    return ParserFile.pack(description, {key: weight.clone().contiguous() for key, weight in weights.items()})


def _attach_encoder(parser: ChartParser, description: dict[str, Any]) -> None:
    """Build a pretrained encoder as `ChartParser.__init__` does, without the method that transformers 5 removed."""
    with TemporaryDirectory() as directory:
        for file in TOKENIZER_FILES:
            content = {key: value for key, value in description["files"][file].items() if key != "auto_map"}
            Path(directory, file).write_text(json.dumps(content), encoding="utf-8")
        parser.retokenizer = retokenizer = Retokenizer(directory, retain_start_stop=False)
    # The first and last positions: [CLS] and [SEP], or T5's decoder start and </s>.
    retokenizer.retain_start_stop, retokenizer.start_token_idx, retokenizer.stop_token_idx = True, 0, -1
    retokenizer.tokenizer.split_special_tokens = True
    config = AutoConfig.for_model(**description["encoder"])
    parser.pretrained_model = AutoModel.from_config(config, trust_remote_code=False)
    width = parser.d_model // 2 if parser.encoder is not None else parser.d_model
    parser.project_pretrained = torch.nn.Linear(config.hidden_size, width, bias=False)


@lru_cache(maxsize=4)
def load_parser(file: ParserFile, device: str) -> ChartParser:
    description = file.description
    config = description["benepar"]
    hparams = nkutil.HParams(**({"force_root_constituent": True} | config["hparams"] | {"use_pretrained": False}))
    # Initialization draws random weights, which must not advance the caller's seeded generator.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device("cpu"):
        parser = ChartParser(config["tag_vocab"], config["label_vocab"], config["char_vocab"], hparams)
        if config["hparams"].get("use_pretrained"):
            _attach_encoder(parser, description)
        # Exports hold buffers that transformers has since stopped saving, such as BERT's position_ids.
        report = parser.load_state_dict(file.load_tensors(), strict=False)
    if report.missing_keys:
        raise ValueError(f"The benepar model lacks {len(report.missing_keys)} weights, {report.missing_keys[0]} first.")
    return parser.float().eval().to(device)


def add_phrases(parser: ChartParser, sentences: Sequence[Sentence]) -> list[Sentence]:
    """Return the sentences, with phrases added to those that have none."""
    word_lists = [sentence.words for sentence in sentences if not sentence.phrases and len(sentence.words) > 2]
    normalized = {word: chart.normalize_word(word) for word in set().union(*word_lists)}
    word_lists = [[normalized[word] for word in words] for words in word_lists]
    with torch.autocast(parser.device.type, enabled=False):  # The caller's half precision would change some trees.
        trees = iter(chart.parse_sentences(parser, word_lists) if word_lists else ())

    def attach_phrases(sentence: Sentence) -> Sentence:
        spans = next(trees) if len(sentence.words) > 2 else ()
        return replace(sentence, phrases=normalize_phrases((span[:2] for span in spans), len(sentence.words)))

    return [sentence if sentence.phrases else attach_phrases(sentence) for sentence in sentences]
