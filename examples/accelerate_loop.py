"""Train further with a plain Accelerate loop, on one device or many.

accelerate launch examples/accelerate_loop.py CHECKPOINT TRAIN.jsonl OUTPUT
"""

import sys

import torch
from accelerate import Accelerator
from datasets import load_dataset
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoProcessor, DataCollatorWithPadding

from graphtree_hf.training import calibrate_model, fit_ngram_head  # The import registers the Auto classes.

checkpoint, train_file, output_directory = sys.argv[1:]
accelerator = Accelerator(cpu=not torch.accelerator.is_available())
processor = AutoProcessor.from_pretrained(checkpoint)
model = AutoModelForSequenceClassification.from_pretrained(checkpoint).train()
label2id = model.config.label2id

with accelerator.main_process_first():  # The other processes find the parse in the cache.
    data = load_dataset("json", data_files=train_file, split="train")
    data = data.map(
        lambda batch: {**processor(batch["text"]), "labels": [label2id[str(name)] for name in batch["label"]]},
        batched=True,
        remove_columns=data.column_names,
    )
train, validation = data.train_test_split(0.1, seed=0).values()
loader = DataLoader(train, batch_size=8, shuffle=True, collate_fn=DataCollatorWithPadding(processor))
optimizer = torch.optim.AdamW(model.parameter_groups(3e-5, 3e-4))
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for batch in loader:
    accelerator.backward(model(**batch).loss)
    optimizer.step()
    optimizer.zero_grad()

if accelerator.is_main_process:
    model = accelerator.unwrap_model(model)
    fit_ngram_head(model, train)
    calibrate_model(model, validation)
    model.save_pretrained(output_directory)
    processor.save_pretrained(output_directory)
accelerator.end_training()
