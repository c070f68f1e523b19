"""Train with the stock Trainer on a directory of train, validation and test JSON Lines files of `text` and `label`.

python examples/train.py DATA [--encoder NAME] [any TrainingArguments flag]

GraphTreeTrainer does all of this, and more, by itself.
"""

import torch
from datasets import load_dataset
from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.training import calibrate_model, compute_metrics, fit_ngram_head

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("data")
parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
parser.set_defaults(output_dir="runs/example", eval_strategy="epoch", warmup_steps=0.1, learning_rate=3e-5)
args, script_args = parser.parse_args_into_dataclasses()
set_seed(args.seed)

data = load_dataset("json", data_dir=script_args.data)
names = sorted(set(data["train"]["label"]))
processor = GraphTreeProcessor.from_encoder_pretrained(script_args.encoder)
model = GraphTreeForSequenceClassification.from_encoder_pretrained(script_args.encoder, labels=names)
data = data.map(lambda batch: processor(batch["text"]), batched=True)
data = data.map(lambda label: {"labels": names.index(label)}, input_columns="label", remove_columns="label")

trainer = Trainer(
    model,
    args,
    train_dataset=data["train"],
    eval_dataset=data["validation"],
    processing_class=processor,
    compute_metrics=compute_metrics,
    # The new layers need a higher rate than the pretrained encoder.
    optimizers=(torch.optim.AdamW(model.parameter_groups(args.learning_rate, 1e-3)), None),
)
trainer.train()
fit_ngram_head(model, data["train"])
calibrate_model(model, data["validation"])
trainer.save_model()
print(trainer.evaluate(data["test"], metric_key_prefix="test"))
