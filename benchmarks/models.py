"""Time and memory beside ModernBERT-base and Longformer-base, on the same real text.

    python benchmarks/models.py TEXTS.jsonl                 # CPU, float32
    python benchmarks/models.py TEXTS.jsonl --device cuda   # bfloat16

Weights are random, which does not change the time. On a CPU each system runs in its own process, for its peak memory.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import flash_attention
import torch
from measurement import (
    attach_random_ngram_head,
    build_document_of_tokens,
    get_peak_gb,
    measure_median_seconds,
    print_row,
    read_texts,
    run_in_subprocess,
    save_rows,
)
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    LongformerConfig,
    ModernBertConfig,
    RobertaConfig,
)

from graphtree_hf import GraphTreeConfig, GraphTreeProcessor, training

ENCODER = "FacebookAI/roberta-base"
# No system has attention dropout: ModernBERT has none, and Graph-Tree disables the encoder's.
ROBERTA = {"vocab_size": 50265, "type_vocab_size": 1, "layer_norm_eps": 1e-5, "attention_probs_dropout_prob": 0.0}
PROCESSOR_SETTINGS: dict[str, dict[str, Any]] = {
    "Graph-Tree, budget": {"token_budget": 1024},
    "Graph-Tree, budget, no parsers": {"token_budget": 1024, "spacy_model": None},
    "Graph-Tree, full": {},
}
PEER_MAX_LENGTHS = {"ModernBERT": 8192, "ModernBERT, flash": 8192, "Longformer": 4096}
# The mode, whether the time includes the processing of raw text, the number of documents and their tokens.
CASES = {
    "cpu": [
        ("inference", True, 16, 128),
        *(("inference", True, 1, length) for length in (1024, 4096, 8192)),
        ("training", True, 1, 4096),
    ],
    "cuda": [("inference", False, 8, 4096), ("inference", True, 512, 4096), ("training", False, 8, 4096)],
}
PEER_BATCH_SIZE = 16


def build_system(system: str, path: Path) -> tuple[Any, Any]:
    """Return the model and its processor or tokenizer."""
    torch.manual_seed(0)
    if system in PROCESSOR_SETTINGS:
        processor = GraphTreeProcessor.from_encoder_pretrained(ENCODER, **PROCESSOR_SETTINGS[system])
        pooling = "trees" if processor.parsers.dependency else "mean"
        encoder_config = RobertaConfig(max_position_embeddings=514, **ROBERTA)
        config = GraphTreeConfig(encoder_config=encoder_config, sentence_pooling=pooling)
        model = AutoModelForSequenceClassification.from_config(config)
        attach_random_ngram_head(model, processor, path)
        return model, processor
    if system == "Longformer":
        config = LongformerConfig(max_position_embeddings=4098, attention_window=512, **ROBERTA)
    else:
        config = ModernBertConfig(attn_implementation=flash_attention.NAME if "flash" in system else "sdpa")
    return AutoModelForSequenceClassification.from_config(config), AutoTokenizer.from_pretrained(ENCODER)


def build_step(model: Any, mode: str) -> Callable[[Any], None]:
    """Return a function that runs inference, or a whole training step with AdamW, on one batch."""
    is_training, device = mode == "training", model.device
    optimizer = torch.optim.AdamW(model.train(is_training).parameters(), 1e-6, fused=True)

    def run_step(batch: Any) -> None:
        labels = torch.zeros(len(batch["input_ids"]), dtype=torch.long, device=device) if is_training else None
        with torch.set_grad_enabled(is_training), torch.autocast(device.type, torch.bfloat16, device.type == "cuda"):
            output = model(**{name: field.to(device) for name, field in batch.items()}, labels=labels)
        if is_training:
            output.loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return run_step


def measure_cases(system: str, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    model, processor = build_system(system, args.texts)
    is_ours, on_gpu, texts = system in PROCESSOR_SETTINGS, args.device == "cuda", read_texts(args.texts)
    model.to(args.device)
    encode = partial(processor, padding=True, return_tensors="pt")
    if is_ours:
        processor.parsers.start_workers()

    def process_texts(documents: list[str], step: Callable[[Any], None]) -> None:
        if is_ours and not model.training:
            list(training.predict(model, processor, enumerate(documents)))
        else:
            for start in range(0, len(documents), PEER_BATCH_SIZE):
                step(encode(documents[start : start + PEER_BATCH_SIZE]))

    def measure_seconds(function: Callable[[], None], warm_up_count: int) -> float:
        for _ in range(warm_up_count):
            function()  # Kernels are chosen for each shape.
            torch.cuda.reset_peak_memory_stats()
        return measure_median_seconds(function, 9 if warm_up_count else 1 if on_gpu else 5)

    for mode, is_raw, document_count, length in CASES[args.device]:
        if length > PEER_MAX_LENGTHS.get(system, length):
            continue
        documents = [build_document_of_tokens(texts, processor, length) for _ in range(document_count)]
        step, row = build_step(model, mode), {}
        process_texts(documents[:32] if on_gpu and is_raw else [documents[0][:300]], step)
        if is_raw:
            seconds = measure_seconds(partial(process_texts, documents, step), 0)
        else:
            batch = encode(documents, truncation=True, max_length=length)
            seconds = measure_seconds(partial(step, batch), 2)
        peak_gb = get_peak_gb()
        if is_ours and not is_raw:
            vectors = torch.randn(document_count, int(batch["word_index"].max()), 768, device=args.device)
            row["seconds_without_encoder"] = measure_seconds(partial(step, {**batch, "word_vectors": vectors}), 2)
        shape = {"raw_text": is_raw, "documents": document_count, "tokens": length}
        yield print_row(system=system, mode=mode, **shape, seconds=seconds, peak_gb=peak_gb, **row)


def measure_system(system: str, args: argparse.Namespace) -> list[dict[str, Any]]:
    return list(measure_cases(system, args))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--device", choices=list(CASES), default="cpu")
    parser.add_argument("--systems", nargs="+", choices=[*PROCESSOR_SETTINGS, *PEER_MAX_LENGTHS])
    args = parser.parse_args()
    unavailable = "ModernBERT, flash" if args.device == "cpu" else "Longformer"
    systems = args.systems or [name for name in (*PROCESSOR_SETTINGS, *PEER_MAX_LENGTHS) if name != unavailable]
    run = run_in_subprocess if args.device == "cpu" else call
    rows = [row for system in systems for row in run(measure_system, system, args)]
    if not args.systems:
        save_rows(f"models-{args.device}", rows)


if __name__ == "__main__":
    main()
