"""The linear layer of everything that follows the encoder."""

from torch import nn


class UnquantizedLinear(nn.Linear):
    """A linear layer that `quantize_dynamic` and bitsandbytes skip, because both replace only the type `nn.Linear`.

    The new layers are a small part of the model, and QLoRA trains them in full.
    """
