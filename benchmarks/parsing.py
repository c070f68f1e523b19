"""Words a second in one processor call, beside the stock spaCy pipeline with a model the size of benepar_en3.

python benchmarks/parsing.py TEXTS.jsonl

The stock model's weights are random, which does not change the time. Linux only, for setting the CPU affinity.
"""

import os
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from measurement import measure_median_seconds, print_row, read_texts, run_in_subprocess, save_rows
from transformers import AutoConfig, AutoTokenizer, TokenizersBackend

from graphtree_hf import GraphTreeProcessor

ENCODER, T5 = "FacebookAI/roberta-base", "google-t5/t5-small"
EN3 = {"use_chars_lstm": False, "use_pretrained": True, "d_model": 1024, "num_layers": 2, "d_kv": 64, "d_ff": 2048}


def limit_cores(core_count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    torch.set_num_threads(core_count)


def measure_stock_pipeline(texts: list[str]) -> dict[str, Any]:
    import spacy
    from benepar import nkutil
    from benepar.parse_chart import ChartParser

    limit_cores(1)
    bundled = GraphTreeProcessor.from_encoder_pretrained(ENCODER).parsers.constituency.description["benepar"]
    hparams = nkutil.HParams(**bundled["hparams"] | EN3 | {"d_label_hidden": 256, "d_tag_hidden": 256})
    # benepar calls a method that transformers 5 has removed.
    shim = patch.object(TokenizersBackend, "build_inputs_with_special_tokens", lambda _, ids: [*ids, 1], create=True)
    with tempfile.TemporaryDirectory() as directory, shim:
        for auto_class in (AutoConfig, AutoTokenizer):
            auto_class.from_pretrained(T5).save_pretrained(directory)
        parser = ChartParser(bundled["tag_vocab"], bundled["label_vocab"], None, hparams, directory)
    nlp = spacy.load("en_core_web_sm")
    with patch("benepar.integrations.spacy_plugin.load_trained_model", return_value=parser):
        nlp.add_pipe("benepar", config={"model": "random"})
    warnings.simplefilter("ignore")
    nlp("The first call is not timed.")
    word_count = sum(len(nlp.make_doc(text)) for text in texts)
    seconds = measure_median_seconds(lambda: list(nlp.pipe(texts)), 1)
    return print_row(system="stock", cores=1, words=word_count, words_per_second=word_count / seconds)


def measure_processor(texts: list[str], core_count: int, spacy_model: str | None) -> dict[str, Any]:
    limit_cores(core_count)
    processor, outputs = GraphTreeProcessor.from_encoder_pretrained(ENCODER, spacy_model), []
    processor.parsers.start_workers()
    processor(texts[:12])
    seconds = measure_median_seconds(lambda: outputs.append(processor(texts[12:])), 1)
    word_count, system = sum(int(max(row)) for row in outputs[0]["word_index"]), spacy_model or "no parsers"
    return print_row(system=system, cores=core_count, words=word_count, words_per_second=word_count / seconds)


def main() -> None:
    # The stock pipeline raises on a line break, so all systems get single spaces.
    word_lists = (text.split() for text in read_texts(Path(sys.argv[1])))
    texts = list(islice((" ".join(words[:600]) for words in word_lists if len(words) >= 600), 192))
    settings = [(1, "en_core_web_sm"), (2, "en_core_web_sm"), (1, None)]
    rows = [run_in_subprocess(measure_processor, texts, *each) for each in settings]
    save_rows("parsing", [run_in_subprocess(measure_stock_pipeline, texts[:4]), *rows])


if __name__ == "__main__":
    main()
