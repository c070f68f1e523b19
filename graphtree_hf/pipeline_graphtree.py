"""A text-classification pipeline that parses its inputs in batches, on all cores."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import TextClassificationPipeline

from .inference.streaming import stream_results

NEUTRAL_PARAMETERS = {"padding", "truncation"}
"""Without `max_length`, these change no output."""


class GraphTreePipeline(TextClassificationPipeline):
    """The stock pipeline's arguments and outputs, without its call of the parsers for each document.

    Pass it to `pipeline` as `pipeline_class`. A list, a data set or a generator is read ahead in chunks and batched by
    length, so `batch_size` and `num_workers` have no effect unless `max_length` is given.
    """

    def get_iterator(
        self,
        inputs: Any,
        num_workers: int,
        batch_size: int,
        preprocess_params: dict[str, Any],
        forward_params: dict[str, Any],
        postprocess_params: dict[str, Any],
    ) -> Iterator[Any]:
        parameters = preprocess_params, forward_params, postprocess_params
        if preprocess_params.keys() - NEUTRAL_PARAMETERS:
            yield from super().get_iterator(inputs, num_workers, batch_size, *parameters)
            return
        documents = (each["text"] if isinstance(each, dict) and set(each) == {"text"} else each for each in inputs)
        for result in stream_results(self.model, self.tokenizer, enumerate(documents), on_error="record", bf16=False):
            if result.logits is None:  # The stock steps label a blank text, and raise for any other error.
                yield self.run_single(result.document, *parameters)
            else:
                yield self.postprocess({"logits": torch.from_numpy(result.logits)[None]}, **postprocess_params)
