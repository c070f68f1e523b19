"""Train on a synthetic corpus, save, reload, and explain a letter of several thousand words."""

import random

from datasets import Dataset
from sample_corpus import REQUESTS, generate_letter, generate_letters
from transformers import AutoModelForSequenceClassification, AutoProcessor, set_seed

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor, explain
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer

ENCODER, OUTPUT_DIRECTORY = "sentence-transformers/all-MiniLM-L6-v2", "runs/demo"

set_seed(0)
processor = GraphTreeProcessor.from_encoder_pretrained(ENCODER)
model = GraphTreeForSequenceClassification.from_encoder_pretrained(ENCODER, labels=list(REQUESTS))

print("Training on 150 synthetic letters, in which a few sentences ask for a repair, give notice or concern a payment.")
train, validation, test = (Dataset.from_dict(generate_letters(count, seed)) for seed, count in enumerate((150, 30, 30)))
args = GraphTreeArguments(OUTPUT_DIRECTORY, num_train_epochs=2, save_strategy="no")
trainer = GraphTreeTrainer(model, args, train_dataset=train, eval_dataset=validation, processing_class=processor)
trainer.train()
print(f"Accuracy on 30 other synthetic letters: {trainer.evaluate(test)['eval_accuracy']:.0%}")
trainer.save_model()

model = AutoModelForSequenceClassification.from_pretrained(OUTPUT_DIRECTORY)
processor = AutoProcessor.from_pretrained(OUTPUT_DIRECTORY)
text = generate_letter(random.Random(1), "repair", 400)
explanation = explain(model, processor, text)
explanation.save_html(f"{OUTPUT_DIRECTORY}/letter.html")
print(f"\nA new letter of {len(text.split()):,} words that asks for a repair, read by the model in {OUTPUT_DIRECTORY}:")
print(explanation)
print(f"Open {OUTPUT_DIRECTORY}/letter.html to see the evidence in the letter.")
