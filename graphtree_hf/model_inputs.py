"""Check the arguments of a model's `forward`, and copy its batch to the host for planning."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .batching.layout import Layout
from .nn.compilation import never_compile

TREE_FIELD_NAMES = {"dependency": "dependency_heads", "constituency": "phrase_depths"}
# PEFT and pipelines pass these as `None` or `False`.
UNSUPPORTED_ARGUMENTS = {
    "inputs_embeds": "the model cuts input_ids into windows itself",
    "output_attentions": "pass output_sentences=True for the attention of each sentence",
    "output_hidden_states": "GraphTreeModel returns sentence and document vectors",
    "use_cache": "the model does not generate",
}


@never_compile
def check_extra_arguments(kwargs: Mapping[str, Any]) -> None:
    for name, value in kwargs.items():
        if name not in UNSUPPORTED_ARGUMENTS:
            raise TypeError(
                f"forward() got an unexpected keyword argument {name!r}. Pass the fields that GraphTreeProcessor "
                "returns; the encoder's own tokenizer gives no trees."
            )
        if value is not None and value is not False:
            raise ValueError(f"{name} is not supported: {UNSUPPORTED_ARGUMENTS[name]}.")


def read_layout(inputs: Mapping[str, Tensor | None], tree_kinds: Sequence[str]) -> Layout:
    """Flatten the processor's fields on the host, with one copy from the device."""
    if torch.jit.is_tracing():
        raise RuntimeError(
            "A Graph-Tree model cannot be traced: it plans each batch from the values of its inputs, and a trace "
            "would return the example's output for every input. Use torch.compile."
        )
    names = ["input_ids", "word_index", "sentence_index", "word_forms", *(TREE_FIELD_NAMES[k] for k in tree_kinds)]
    fields = {name: value for name in (*names, "attention_mask") if (value := inputs.get(name)) is not None}
    missing = [name for name in names if name not in fields]
    if missing == ["phrase_depths"]:
        raise ValueError(
            "This batch has no constituency trees (phrase_depths). Give the processor a benepar_model, or build "
            "the model with use_constituency_tree=False."
        )
    if missing and set(missing) <= set(TREE_FIELD_NAMES.values()):
        raise ValueError(
            "This batch has no dependency trees (dependency_heads). Give the processor a spacy_model, or build the "
            'model with sentence_pooling="mean".'
        )
    if missing:
        raise ValueError(
            f"This batch has no trees: it lacks {', '.join(missing)}. Encode the text with GraphTreeProcessor, "
            "not the encoder's own tokenizer, and pass on every field that it returns."
        )
    for name, field in fields.items():
        if field.dim() != 2 or field.shape != fields["input_ids"].shape:
            raise ValueError(f"{name} has shape {list(field.shape)}; all fields must have one shape, [batch, length].")
    arrays = torch.stack([field.long() for field in fields.values()]).cpu().numpy()
    return Layout.from_fields(dict(zip(fields, arrays, strict=True)))
