"""Updates by `Trainer` and by a plain Accelerate loop, on the same eight documents however many processes."""

import sys

import torch
from accelerate import Accelerator
from datasets import load_from_disk
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForSequenceClassification,
    AutoProcessor,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

import graphtree_hf  # noqa: F401


def compute_updates(checkpoint, data, output):
    processor = AutoProcessor.from_pretrained(checkpoint)
    accelerator = Accelerator(cpu=True)
    batch_size = len(data) // accelerator.num_processes
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint).train()
    loader = DataLoader(data.remove_columns("text"), batch_size, collate_fn=DataCollatorWithPadding(processor))
    wrapped, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    for _ in range(2):
        for batch in loader:
            accelerator.backward(wrapped(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
    args = TrainingArguments(
        output,
        max_steps=2,
        optim="sgd",
        learning_rate=0.1,
        per_device_train_batch_size=batch_size,
        use_cpu=True,
        gradient_checkpointing=True,
        ddp_find_unused_parameters=False,
        save_strategy="no",
    )
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(checkpoint), args, None, data, processing_class=processor
    )
    trainer.train()
    weights = {"loop": model.state_dict(), "trainer": trainer.model.state_dict()}
    return weights | {"logits": trainer.predict(data).predictions.tolist()}, args.world_size


if __name__ == "__main__":
    results, process_count = compute_updates(sys.argv[1], load_from_disk(sys.argv[2]), sys.argv[2])
    if torch.distributed.get_rank() == 0:
        torch.save((process_count, results), sys.argv[3])
