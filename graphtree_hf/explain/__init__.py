"""The sentences and phrases that decided a prediction: plain data and its renderers."""

from .evidence import Quotation
from .explanation import Explanation
from .inspection import Inspection
from .sentences import Phrase, SentenceEvidence

__all__ = ["Explanation", "Inspection", "Phrase", "Quotation", "SentenceEvidence"]
