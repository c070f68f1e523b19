"""The n-grams and sentences of a data set that weigh most for each label, and their text rendering."""

from dataclasses import asdict, dataclass
from typing import Any

from ..parsing.document import Span
from ..terminal_text import escape_control_characters
from .terminal import wrap_text


@dataclass(frozen=True)
class InfluentialNgram:
    text: str
    """One or two tokens, as the tokenizer decodes them."""
    score: float
    """The standard deviation, over the documents, of its term in the label's margin, with the sign of its weight."""
    document_count: int
    context: str
    """One occurrence in the data, with the tokens around it."""


@dataclass(frozen=True)
class InfluentialSentence:
    text: str
    score: float
    """Its margin for the label in its document."""
    id: Any
    """The id of its document."""
    span: Span


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect_model`. Each list is keyed by label and starts with its strongest item."""

    document_count: int
    ngrams: dict[str, list[InfluentialNgram]] | None
    """`None` if the model's logits have no n-gram term."""
    sentences: dict[str, list[InfluentialSentence]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"Documents: {self.document_count:,}"]
        if self.ngrams is None:
            lines.append("The model's logits have no n-gram term, so only sentences are listed.")
        for label, sentences in self.sentences.items():
            lines += ["", escape_control_characters(label)]
            if ngrams := self.ngrams and self.ngrams[label]:
                texts = [escape_control_characters(ngram.text) for ngram in ngrams]
                width = max(map(len, ["n-gram", *texts]))
                lines.append(f"  {'score':>7}  {'n-gram':{width}}  documents  context")
                lines += [
                    wrap_text(f"  {ngram.score:+7.3f}  {text:{width}}  {ngram.document_count:9,}  ", ngram.context)
                    for ngram, text in zip(ngrams, texts, strict=True)
                ]
            lines.append(f"  {'score':>7}  sentence [document]" if sentences else "  No sentence weighs for it.")
            lines += [wrap_text(f"  {each.score:+7.3f}  ", f"{each.text} [{each.id}]") for each in sentences]
        return "\n".join(lines)
