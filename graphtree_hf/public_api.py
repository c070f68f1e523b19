"""The names that `graphtree_hf` exports. Importing this module registers the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor, AutoTokenizer

from .configuration_graphtree import GraphTreeConfig
from .explain import Explanation
from .inference.explanation import explain
from .modeling_graphtree import GraphTreeForSequenceClassification, GraphTreeModel
from .parsing import Document, Sentence, read_conllu
from .processing_graphtree import GraphTreeProcessor

__all__ = [
    "Document",
    "Explanation",
    "GraphTreeConfig",
    "GraphTreeForSequenceClassification",
    "GraphTreeModel",
    "GraphTreeProcessor",
    "Sentence",
    "explain",
    "read_conllu",
]

AutoConfig.register(GraphTreeConfig.model_type, GraphTreeConfig)
AutoModel.register(GraphTreeConfig, GraphTreeModel)
AutoModelForSequenceClassification.register(GraphTreeConfig, GraphTreeForSequenceClassification)
AutoTokenizer.register(GraphTreeConfig, GraphTreeProcessor)
AutoProcessor.register(GraphTreeConfig, GraphTreeProcessor)
