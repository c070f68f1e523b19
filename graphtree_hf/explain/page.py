"""Render evidence as one HTML page."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, Template

from ..parsing.segmentation import replace_surrogates
from ..problem_types import SINGLE_LABEL
from .evidence import Evidence, Quotation
from .sentences import SentenceTable
from .terminal import describe_coverage

MIN_LABEL_COUNT = 8
MAX_LABEL_COUNT = 32
QUOTATION_COUNT = 5
MIN_STRENGTH = 0.1
"""A sentence below this fraction of a label's largest absolute margin is quoted in grey and is not highlighted."""
BLOCK_CHARACTERS = 5000
"""The document is divided into blocks of about this size, and the browser lays out only the visible ones."""


@cache
def _load_template() -> Template:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html.jinja")


def split_at_phrases(quotation: Quotation) -> Iterator[tuple[str, str]]:
    """Yield the sentence's text as pairs of unmarked text and the phrase that follows it."""
    text, offset, position = quotation.sentence.text, quotation.sentence.span[0], 0
    for start, end in sorted(phrase.span for phrase in quotation.phrases):
        start = max(start - offset, position)  # The words of a CoNLL-U multiword token share one span.
        yield text[position:start], text[start : end - offset]
        position = end - offset
    yield text[position:], ""


def split_into_blocks(table: SentenceTable) -> Iterator[list[tuple[int, str, str]]]:
    """Yield blocks of `(index, sentence, following text)` that end at a line break, if there is one nearby."""
    block, block_start = [], 0
    next_starts = [*(start for start, _ in table.spans[1:]), len(table.text)]
    for index, ((start, end), next_start) in enumerate(zip(table.spans, next_starts, strict=True)):
        gap = table.text[end:next_start]
        block.append((index, table.text[start:end], gap))
        if next_start - block_start > BLOCK_CHARACTERS * (1 if gap.endswith("\n") else 4):
            yield block
            block, block_start = [], next_start
    if block:
        yield block


def render_page(evidence: Evidence) -> str:
    """All text is escaped. The page's script only highlights it and draws trees, with text nodes."""
    table, predicted = evidence.table, set(evidence.labels)
    ranking = sorted(evidence.scores, key=lambda label: (label not in predicted, -evidence.scores[label]))
    labels = ranking[: min(max(MIN_LABEL_COUNT, len(predicted)), MAX_LABEL_COUNT)]
    margins = table.margins[:, list(map(table.get_label_id, labels))].T.astype(np.float64)
    max_margin = float(np.abs(margins).max()) or 1.0
    decimal_count = max(0, 2 - math.floor(math.log10(max_margin)))
    page = _load_template().render(
        evidence=evidence,
        labels=labels,
        is_single_label=table.problem_type == SINGLE_LABEL,
        coverage=describe_coverage(evidence),
        quotations=[
            [evidence.find_quotations(label, QUOTATION_COUNT, against) for against in (False, True)] for label in labels
        ],
        max_margin=max_margin,
        min_margins=(MIN_STRENGTH * np.abs(margins).max(1)).tolist(),
        decimal_count=decimal_count,
        split_at_phrases=split_at_phrases,
        blocks=split_into_blocks(table),
        is_kept=table.is_kept.tolist(),
        overview={
            "labels": labels,
            "spans": table.spans,
            "margins": margins.round(decimal_count + 2).tolist(),
            "minStrength": MIN_STRENGTH,
        },
        details=[
            parse
            and {"attention": round(share, 5), "words": parse.words, "heads": parse.heads, "phrases": parse.phrases}
            for parse, share in zip(table.parses, table.attention.tolist(), strict=True)
        ],
    )
    return replace_surrogates(page)
