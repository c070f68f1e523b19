"""Lets the Auto classes find the installed graphtree_hf package, which holds the model's code."""

try:
    from graphtree_hf import GraphTreeConfig, GraphTreeForSequenceClassification, GraphTreeModel, GraphTreeProcessor
except ModuleNotFoundError as error:
    if error.name != "graphtree_hf":
        raise
    raise ImportError(
        "This checkpoint needs the graphtree_hf package. Install it from a clone of its repository with "
        "`pip install .`; a package of that name on an index is not ours."
    ) from None
