"""Train LoRA on the encoder and the new layers in full, then merge them into an ordinary checkpoint.

python examples/lora.py ENCODER TRAIN.jsonl OUTPUT
"""

import sys

from datasets import load_dataset
from peft import LoraConfig, get_peft_model

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer

encoder, train_file, output_directory = sys.argv[1:]
data = load_dataset("json", data_files=train_file, split="train").class_encode_column("label")
processor = GraphTreeProcessor.from_encoder_pretrained(encoder)
model = GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, labels=data.features["label"].names)
# task_type makes PEFT train and save the trees, the graph, the classifier and the n-gram head with the adapter.
model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"]))

train, validation = data.train_test_split(0.1, seed=0).values()
args = GraphTreeArguments(output_directory, learning_rate=3e-4, num_train_epochs=3)
GraphTreeTrainer(model, args, train_dataset=train, eval_dataset=validation, processing_class=processor).train()

model.merge_and_unload().save_pretrained(output_directory)
processor.save_pretrained(output_directory)
