"""Render evidence as plain text."""

import shutil
import textwrap
from itertools import islice

from ..terminal_text import escape_control_characters
from .evidence import Evidence

DEFAULT_QUOTATION_COUNT = 5
MAX_LINE_WIDTH = 120
MIN_TEXT_WIDTH = 20


def wrap_text(prefix: str, text: str) -> str:
    """Escape `text`, and wrap it to the terminal's width in a column after `prefix`."""
    width = max(min(shutil.get_terminal_size().columns, MAX_LINE_WIDTH) - len(prefix), MIN_TEXT_WIDTH)
    return prefix + ("\n" + " " * len(prefix)).join(textwrap.wrap(escape_control_characters(text), width))


def describe_coverage(evidence: Evidence) -> str:
    table = evidence.table
    description = f"{table.is_kept.sum():,} of {len(table.spans):,} sentences kept"
    if skipped_count := sum(parse is None for parse in table.parses):
        description += f", {skipped_count:,} skipped by the token budget"
    return description


def render_text(evidence: Evidence, quotation_count: int = DEFAULT_QUOTATION_COUNT) -> str:
    """List each predicted label with the margin, span, text and phrases of its strongest sentences."""
    lines = [] if evidence.labels else ["No label applies. The most probable is:"]
    for label in evidence.labels or [evidence.label]:
        lines.append(f"{escape_control_characters(label)}: {evidence.scores[label]:.3f}")
        for _, margin, sentence, phrases in islice(evidence.iterate_quotations(label), quotation_count):
            prefix = f"  {margin:+7.3f}  {'{}-{}'.format(*sentence.span):>13}  "
            lines.append(wrap_text(prefix, sentence.text))
            if phrases:
                lines.append(wrap_text("> ".rjust(len(prefix) + 2), " | ".join(phrase.text for phrase in phrases)))
    return "\n".join([*lines, describe_coverage(evidence)])
