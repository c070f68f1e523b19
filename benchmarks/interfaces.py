"""Time each interface on a short document, a long one and many short ones, beside the model alone.

python benchmarks/interfaces.py CHECKPOINT TEXTS.jsonl
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from datasets import Dataset
from measurement import build_document, measure_median_seconds, print_row, read_texts, save_rows
from models import build_step
from transformers import Trainer, TrainingArguments, pipeline

from graphtree_hf import GraphTreePipeline, explain, training

SHAPES = ((1, 100), (1, 50_000), (10_000, 10))
"""The number of documents and the words in each."""
BATCH_SIZE = 64
TRAINER_STEP_COUNT = 3


def run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)


def build_interfaces(checkpoint: str, texts: list[str], directory: Path) -> dict[str, Callable[[], object]]:
    """Return a function for each interface that processes all of `texts`."""
    classify = pipeline("text-classification", checkpoint, device="cpu")
    model, processor, path = classify.model, classify.tokenizer, directory / "texts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    rows = Dataset.from_dict({**processor(texts), "labels": [0] * len(texts)})
    batches = [processor.pad(batch, return_tensors="pt") for batch in rows.remove_columns("labels").iter(BATCH_SIZE)]
    interfaces: dict[str, Callable[[], object]] = {
        "processor": partial(processor, texts),
        "model alone": torch.no_grad()(lambda: [model(**batch) for batch in batches]),
        "pipeline": partial(classify, texts, batch_size=BATCH_SIZE),
        "GraphTreePipeline": partial(GraphTreePipeline(model=model, tokenizer=processor, device="cpu"), texts),
        "training.predict": lambda: list(training.predict(model, processor, enumerate(texts))),
        "graphtree predict": partial(run_python, "-m", "graphtree_hf", "predict", checkpoint, path),
    }
    if len(texts) > 1:
        return interfaces
    args = TrainingArguments(directory, max_steps=TRAINER_STEP_COUNT, save_strategy="no", disable_tqdm=True)
    return interfaces | {
        "explain, with its page": lambda: explain(model, processor, texts[0]).to_html(),
        "3 bare training steps": lambda: list(map(build_step(model, "training"), batches * TRAINER_STEP_COUNT)),
        "3 Trainer steps": Trainer(model, args, train_dataset=rows, processing_class=processor).train,
    }


def main() -> None:
    checkpoint, texts, rows = sys.argv[1], read_texts(Path(sys.argv[2])), []
    for name, arguments in {
        "from transformers import RobertaModel": ("-c", "from transformers import RobertaModel"),
        "import graphtree_hf": ("-c", "import graphtree_hf"),
        "graphtree --help": ("-m", "graphtree_hf", "--help"),
    }.items():
        rows.append(print_row(interface=name, seconds=measure_median_seconds(partial(run_python, *arguments), 1)))
    with tempfile.TemporaryDirectory() as directory:
        for document_count, word_count in SHAPES:
            documents = [build_document(texts, word_count) for _ in range(document_count)]
            for name, function in build_interfaces(checkpoint, documents, Path(directory)).items():
                is_slow = document_count > 1 or name.startswith(("graphtree", "3"))
                seconds = measure_median_seconds(function, 1 if is_slow else 3)
                rows.append(print_row(interface=name, documents=document_count, words=word_count, seconds=seconds))
    save_rows("interfaces", rows)


if __name__ == "__main__":
    main()
