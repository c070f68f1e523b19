"""Push a checkpoint to the Hub and use it from there. Log in first, with `hf auth login`.

python examples/hub.py CHECKPOINT OWNER/NAME
"""

import sys

from transformers import AutoModelForSequenceClassification, AutoProcessor, pipeline

import graphtree_hf  # noqa: F401  Registers the Auto classes.

checkpoint, repository = sys.argv[1:]
AutoModelForSequenceClassification.from_pretrained(checkpoint).push_to_hub(repository, private=True)
AutoProcessor.from_pretrained(checkpoint).push_to_hub(repository, private=True)

print(pipeline("text-classification", repository)("A document of any length."))
