"""A custom handler for Hugging Face Inference Endpoints. Upload it to the checkpoint's repository as `handler.py`.

docs/deployment.md lists the other files that the endpoint needs.
"""

from typing import Any

import torch

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.training import predict


class EndpointHandler:
    def __init__(self, path: str) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = GraphTreeForSequenceClassification.from_pretrained(path).to(device)
        self.processor = GraphTreeProcessor.from_pretrained(path)

    def __call__(self, data: dict[str, Any]) -> list[dict[str, Any]]:
        """Return a prediction for each text of `{"inputs": TEXT or [TEXT, ...], "parameters": {"top_k": K}}`."""
        inputs, parameters = data.get("inputs"), data.get("parameters") or {}
        texts = [inputs] if isinstance(inputs, str) else inputs
        if not isinstance(texts, list):
            raise ValueError(f'"inputs" must be a text or a list of texts, not {inputs!r:.80}.')
        if unknown := sorted(set(parameters) - {"top_k"}):
            raise ValueError(f'"parameters" has {unknown}; only "top_k" is supported.')
        return list(predict(self.model, self.processor, enumerate(texts), on_error="record", **parameters))
