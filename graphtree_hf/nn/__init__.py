"""The model's layers. They take flat tensors and the index tensors of a plan, and know nothing of text or parsers."""
