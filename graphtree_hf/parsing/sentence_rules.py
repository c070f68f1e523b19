"""Sentence boundaries in normalized text, by rules alone."""

import re
from typing import NamedTuple

from .abbreviations import AMBIGUOUS, CITATION_WORDS, NON_FINAL, NUMBER_PREFIXES, SENTENCE_OPENERS, TITLES
from .document import Span
from .list_markers import BULLET, ENUMERATOR

# A newline, or terminal punctuation with its closing quotes and brackets. Pre-tokenized text has spaces among them.
TERMINATOR = re.compile(r"[.!?…؟।\n](?:(?<=\n)|[\"'”’»)\]]{0,4}+(?: [)\]”](?= ))? (?![.!?,;:)\]]))")
LEADING_MARKERS = re.compile(rf"[\"“‘]?(?:(?:{BULLET}|{ENUMERATOR}) ?){{1,4}}(?=\S)")
INLINE_ENUMERATOR = re.compile(r"(?:: [1aiI]|(?:: [\"“‘]|; (?:and |or )?)(?:\d{1,3}|[a-z]|[ivx]{2,4})) ?\.$")
LAST_WORD = re.compile(r"(?<![\w'’/@-])[^\W\d_]+(?:\.[^\W\d_]+)*$")
NEXT_WORD = re.compile(r"[\"'“‘(\[]*(\w{0,20})(\.?)")
NUMBER = re.compile(r"[\d§¶]|\(\w{1,4}\)|[A-Z][A-Z./-]{0,10}\d|(?:[IVX]{2,5}|[VX])\b")
SPACED_DECIMAL = re.compile(r"\d \. \d")  # As in pre-tokenized text.
DOTTED_FORM = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
ABBREVIATIONS = NON_FINAL | TITLES | NUMBER_PREFIXES | AMBIGUOUS | CITATION_WORDS
MAX_ABBREVIATION_CHARACTERS = 12
CASE_CONTEXT_CHARACTERS = 200


class Boundaries(NamedTuple):
    """Character indices in a text. A span ends at the next word, and no sentence starts inside it or at its end."""

    sentence_starts: list[int]
    marker_spans: list[Span]
    abbreviation_spans: list[Span]


def _is_uncased(text: str, index: int) -> bool:
    context = text[max(0, index - CASE_CONTEXT_CHARACTERS) : index + CASE_CONTEXT_CHARACTERS]
    return context == context.lower()


def _is_continued(word: str, text: str, next_start: int) -> bool | None:
    """Whether the sentence continues after `word` and its period; `None` if the rules cannot tell."""
    key, is_capitalized = word.lower(), word[0].isupper()
    is_initial = len(word) == 1 and (is_capitalized or (word != "i" and _is_uncased(text, next_start)))
    is_ambiguous = is_initial or key in AMBIGUOUS or DOTTED_FORM.fullmatch(word)
    if not is_ambiguous and key not in ABBREVIATIONS:
        return False
    match = NEXT_WORD.match(text, next_start)
    assert match, "the pattern matches the empty string"
    next_word, next_key = match[1], match[1].lower()
    is_opener = next_word in SENTENCE_OPENERS and not match[2]
    if key in NON_FINAL and not (word.isupper() and is_opener):
        return True
    if key in NUMBER_PREFIXES and (NUMBER.match(text, next_start) or (match[2] and next_key in NUMBER_PREFIXES)):
        return True
    if not is_ambiguous and not (is_capitalized and (key in TITLES or key in CITATION_WORDS)):
        return False
    if is_opener:
        return False
    is_citation = match[2] and (len(next_word) == 1 or next_key in ABBREVIATIONS)
    if is_citation or key in TITLES or not next_word[:1].isupper():
        return True
    # "J. Smith" and "Mr K. Smith" continue, but "vitamin C. Doctors" may not.
    return None


def _is_sentence_end(text: str, terminator: re.Match[str]) -> bool:
    """Whether punctuation that is not part of an abbreviation ends a sentence."""
    index, next_start = terminator.span()
    if not text[next_start : next_start + 1].islower():
        return True
    if text[index] == "…" or text[max(0, index - 2) : index].rstrip().endswith("."):
        return False
    if len(terminator[0]) > 2 and text[index] != ".":  # "Why?" she asked.
        return False
    # In cased text, a short word before a period and a lower-case letter is probably an unlisted abbreviation.
    return text[index] != "." or text[max(0, index - 6) : index].isalpha() or _is_uncased(text, index)


def find_boundaries(text: str) -> Boundaries:
    """Find the sentence starts, list markers and abbreviations of a text from `normalize_whitespace`."""
    boundaries = Boundaries([], [], [])

    def start_sentence(start: int) -> int:
        boundaries.sentence_starts.append(start)
        if markers := LEADING_MARKERS.match(text, start):
            boundaries.marker_spans.append(markers.span())
            return markers.end()
        return start

    position = start_sentence(0) if text else 0
    while terminator := TERMINATOR.search(text, position):
        index, position = terminator.span()
        if text[index] == "\n":
            position = start_sentence(position)
            continue
        if terminator[0] == ". ":
            word_end = index - (text[index - 1 : index] == " ")
            word_start = text.rfind(" ", max(0, word_end - MAX_ABBREVIATION_CHARACTERS), word_end) + 1
            word_start = max(word_start, word_end - MAX_ABBREVIATION_CHARACTERS)
            is_short = word_end - word_start < 5
            if is_short and (
                INLINE_ENUMERATOR.search(text, max(0, word_start - 6), index + 1)
                or SPACED_DECIMAL.match(text, max(0, index - 2))
            ):
                boundaries.abbreviation_spans.append((word_start, position))
                continue
            if word := LAST_WORD.search(text, word_start, word_end):
                is_continued = _is_continued(word[0], text, position)
                if is_continued:
                    boundaries.abbreviation_spans.append((word.start(), position))
                if is_continued is not False:
                    continue
        if _is_sentence_end(text, terminator):
            position = start_sentence(position)
    return boundaries
