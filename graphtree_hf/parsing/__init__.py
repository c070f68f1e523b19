"""Text to sentences and trees. spaCy and benepar are imported only when a text is parsed."""

from .conllu import read_conllu
from .document import Document, Sentence

PARSING_VERSION = 2
"""Incremented whenever segmentation or token alignment changes. Caches of parsed text include it in their keys."""

__all__ = ["PARSING_VERSION", "Document", "Sentence", "read_conllu"]
