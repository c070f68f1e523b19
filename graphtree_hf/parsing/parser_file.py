"""A parser as one safetensors file: tensors and a JSON description, with no pickle and no code."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import torch as safetensors
from torch import Tensor


@dataclass(frozen=True)
class ParserFile:
    """A processor holds the file's bytes, so it works after its directory is deleted, and in any worker process."""

    digest: str
    data: bytes = field(repr=False, compare=False)

    @classmethod
    def from_bytes(cls, data: bytes) -> "ParserFile":
        return cls(hashlib.sha256(data).hexdigest(), data)

    @classmethod
    def pack(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "ParserFile":
        return cls.from_bytes(safetensors.save(tensors, {"parser": json.dumps(description)}))

    @classmethod
    def read(cls, path: str | None, name: str, digest: str) -> "ParserFile":
        """Read a checkpoint's file `name`, which must have the SHA-256 `digest` that was saved with it."""
        if path is None:
            # Not an OSError, which transformers replaces with a message that names no file.
            raise ValueError(f"The checkpoint has no {name}. Copy or download it again, with all its files.")
        file = cls.from_bytes(Path(path).read_bytes())
        if file.digest != digest:
            raise ValueError(f"{path} is truncated or modified: it is not the {name} that was saved. Copy it again.")
        return file

    @property
    def description(self) -> dict[str, Any]:
        header = self.data[8 : 8 + int.from_bytes(self.data[:8], "little")]
        return json.loads(json.loads(header)["__metadata__"]["parser"])

    def load_tensors(self) -> dict[str, Tensor]:
        return safetensors.load(self.data)
