"""The systems that an experiment can compare, by name."""

import re
from typing import Any

from ..command_flags import parse_setting

Settings = dict[str, Any]

NETWORK_ALONE: Settings = {"use_ngram_head": False}
PAPER_RECIPE: Settings = NETWORK_ALONE | {
    "token_budget": 0,
    "sentence_windows": True,
    "tree_residual": False,
    "label_pooling": False,
    "num_graph_heads": 6,
    "num_passes": 2,
    "optim": "adagrad",
    "learning_rate": 0.1,
    "new_layers_learning_rate": 0.1,
    "slow_layers_factor": 1.0,
    "per_device_train_batch_size": 10,
    "weight_decay": 0.0,
    "warmup_steps": 0,
    "lr_scheduler_type": "reduce_lr_on_plateau",
    # With a negative threshold an equal score is no decline.
    "lr_scheduler_kwargs": {"factor": 0.2, "patience": 0, "threshold": -1e-9, "threshold_mode": "abs"},
}
VARIANTS: dict[str, Settings] = {
    "graphtree": {},
    "first-tokens": {},
    "no-ngram-head": NETWORK_ALONE | {"token_budget": 0},
    "no-ctt": NETWORK_ALONE | {"use_constituency_tree": False},
    "no-dtt": NETWORK_ALONE | {"use_dependency_tree": False},
    "no-trees-cls": NETWORK_ALONE | {"sentence_pooling": "cls"},
    "no-trees-mean": NETWORK_ALONE | {"sentence_pooling": "mean"},
    "no-gat": NETWORK_ALONE | {"document_pooling": "max"},
    "one-pass": NETWORK_ALONE | {"num_passes": 1},
    "no-label-pooling": NETWORK_ALONE | {"label_pooling": False},
    "keep-all": NETWORK_ALONE | {"selection_threshold": 0.0},
    "paper-recipe": PAPER_RECIPE,
}
"""The config fields and training arguments of each Graph-Tree system."""
BASELINES = ("ngram-svm", "tfidf", "cut", "chunks")
SHARED_FLAGS = {"seed": "--seeds", "freeze_encoder": "--freeze-encoder"}


def parse_system(system: str) -> tuple[str, Settings]:
    """Return a system's name and its settings. `no-gat+dropout=0.3` is `no-gat` with one setting changed."""
    name, *assignments = re.split(r"\+(?=\w+=)", system)
    changes = dict(map(parse_setting, assignments))
    if shared := sorted(changes.keys() & SHARED_FLAGS):
        raise ValueError(f"{system}: all systems of an experiment share {shared[0]}. Pass {SHARED_FLAGS[shared[0]]}.")
    return name, VARIANTS.get(name, {}) | changes
