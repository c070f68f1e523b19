"""Normalize a text's whitespace, so that its layout cannot change its trees, and cut it into blocks or passages."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

from .document import Span
from .list_markers import BULLET_SYMBOLS, LIST_MARKER, find_list_items
from .sentence_rules import find_boundaries

MAX_BLOCK_CHARACTERS = 4000
MAX_WORD_CHARACTERS = 256

# Patterns start with a literal where they can, and look behind afterwards: `re` then skips to that character.
SURROGATE = re.compile("[\ud800-\udfff]")
SOFT_HYPHEN = re.compile(r"\xad(?<=\w\xad)\xad*+\s*+(?=\w)")
# Wrapping breaks lines after a hyphen and on either side of a dash, so each gets one spelling.
SPACE_AFTER_HYPHEN = re.compile(r"-(?<=[^\W\d]-) (?=[^\W\d])")
DASH = re.compile(r"(?<=[\w!\"'&.,?]) ?(-{2,}+) ?(?=\w)")
PAGE_MARGIN = re.compile(r"(?:(?:page |- ?)?\d{1,4}(?: of \d{1,4}| ?-)?)?", re.IGNORECASE)
CJK_CHARACTER = re.compile("[\u3001-\u30ff\u3400-\u9fff\uff01-\uff60]")
CJK_SENTENCE_END = re.compile(r"([。！？｡][。！？｡」』）】》”’)]{0,8}+) ?+(?=[^\n])")
SPACE_BEFORE_BULLET = re.compile(rf" (?=[{BULLET_SYMBOLS}])")
UNICODE_BREAK = re.compile(rf"[。！？｡{BULLET_SYMBOLS}]")
LONG_WORD = re.compile(rf"(?<!\S)\S{{{MAX_WORD_CHARACTERS + 1},}}")
LONG_WORD_PART = re.compile(
    rf"\S{{{MAX_WORD_CHARACTERS // 2},{MAX_WORD_CHARACTERS - 1}}}[^\w\s]|\S{{1,{MAX_WORD_CHARACTERS}}}"
)


class Block(NamedTuple):
    text: str
    positions: np.ndarray
    """The index in the original text of each character of `text`. Whitespace has that of the preceding character."""


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode and tokenizers therefore reject."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


def get_code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def _split_into_lines(text: str) -> list[str]:
    """Return the lines, stripped and with single spaces, without the blank lines of a page break inside a sentence."""
    pages = [[" ".join(line.split()) for line in page.splitlines()] for page in text.split("\f")]
    if len(pages) == 1:
        return pages[0]
    lines, page_ends = list(chain.from_iterable(pages)), set(accumulate(map(len, pages)))
    kept_lines: list[str] = []
    end = 0
    for is_margin, group in groupby(lines, key=lambda line: PAGE_MARGIN.fullmatch(line) is not None):
        group_lines = list(group)
        start, end = end, end + len(group_lines)
        if is_margin and start > 0 and end < len(lines) and not page_ends.isdisjoint(range(start, end + 1)):
            sentence_starts = find_boundaries(f"{lines[start - 1]} {lines[end]}").sentence_starts
            if len(lines[start - 1]) + 1 not in sentence_starts:
                group_lines = [line for line in group_lines if line]
        kept_lines += group_lines
    return kept_lines


def _join_lines(lines: list[str]) -> str:
    """Join lines with a newline before each paragraph and list item, and otherwise with a space."""
    list_items = find_list_items(lines) if len(lines) > 1 else set()
    parts: list[str] = []
    is_bare_marker = False
    for index, line in enumerate(lines):
        if not line:
            continue
        starts_paragraph = not parts or not lines[index - 1] or index in list_items
        if parts:
            if starts_paragraph and not (is_bare_marker and not LIST_MARKER.match(line)):
                parts.append("\n")
            elif not (line[0] > "\u3000" and CJK_CHARACTER.match(line) and CJK_CHARACTER.match(parts[-1][-1])):
                parts.append(" ")
        parts.append(line)
        is_bare_marker = starts_paragraph and LIST_MARKER.fullmatch(line) is not None
    return "".join(parts)


def _has_long_word(text: str) -> bool:
    """Whether `LONG_WORD` can match. A word that long covers one of these windows, so this is a cheap filter."""
    width = MAX_WORD_CHARACTERS // 2
    return any(text.find(" ", start, start + width) < 0 for start in range(0, len(text) - width + 1, width))


def normalize_whitespace(text: str) -> str:
    """Return `text` with one newline at each certain sentence boundary and one space between other words.

    The certain boundaries are blank lines, list items and CJK sentence ends. Soft hyphens inside words are removed.
    spaCy's time is superlinear in the length of a word, so words over `MAX_WORD_CHARACTERS` are cut.
    """
    text = _join_lines(_split_into_lines(SOFT_HYPHEN.sub("", replace_surrogates(text))))
    text = SPACE_AFTER_HYPHEN.sub("-", text)
    if "--" in text:
        text = "\n".join(DASH.sub(r" \1 ", line) if "--" in line else line for line in text.split("\n"))
    if not text.isascii() and UNICODE_BREAK.search(text):
        text = SPACE_BEFORE_BULLET.sub("\n", CJK_SENTENCE_END.sub("\\1\n", text))
    if _has_long_word(text):
        text = LONG_WORD.sub(lambda word: " ".join(LONG_WORD_PART.findall(word[0])), text)
    return text


def normalize_text(text: str) -> Block:
    """Return `normalize_whitespace(text)` with the original index of each of its characters."""
    normalized = normalize_whitespace(text)
    is_kept = ~np.char.isspace(get_code_points(text).view("<U1"))
    for soft_hyphen in SOFT_HYPHEN.finditer(text):
        is_kept[soft_hyphen.start() : soft_hyphen.end()] = False
    code_points = get_code_points(normalized)
    is_visible = (code_points != ord(" ")) & (code_points != ord("\n"))
    positions = np.zeros(len(normalized), dtype=np.int32 if len(text) < 2**31 else np.int64)
    positions[is_visible] = is_kept.nonzero()[0]
    return Block(normalized, np.maximum.accumulate(positions, out=positions))


def _find_word_start(text: str, first: int, last: int, excluded: set[int]) -> int | None:
    """Return the last word start in `[first, last]` that is not in `excluded`, after a clause if there is one."""
    for separator in ("; ", ", ", " "):
        end = last
        while (index := text.rfind(separator, max(0, first - len(separator)), end)) >= 0:
            if index + len(separator) not in excluded:
                return index + len(separator)
            end = index
    return None


def _find_cuts(text: str, min_characters: int, max_characters: int) -> list[int]:
    """Return the start of each part of a normalized text, and then the text's length."""
    cuts = [0]
    if len(text) > max_characters:
        sentence_starts, marker_spans, abbreviation_spans = find_boundaries(text)
        excluded = {index for start, end in marker_spans + abbreviation_spans for index in range(start + 1, end + 1)}
        while len(text) - (start := cuts[-1]) > max_characters:
            # A cut follows the whitespace that it removes. The remainder also gets min_characters if it can.
            first, last = start + min_characters + 1, start + max_characters + 1
            if first <= len(text) - min_characters:
                last = min(last, len(text) - min_characters)
            index = bisect_left(sentence_starts, first)
            if index < len(sentence_starts) and sentence_starts[index] <= last:
                cuts.append(sentence_starts[index])
                continue
            last_separator = max(text.rfind(space, start, start + max_characters + 1) for space in " \n")
            cuts.append(
                _find_word_start(text, first, last, excluded)
                or _find_word_start(text, start + 1, start + max_characters + 1, excluded)
                or last_separator + 1
                or start + max_characters
            )
    return [*cuts, len(text)]


def split_into_blocks(text: str) -> Iterator[Block]:
    """Yield the normalized text in order, in blocks of at most `MAX_BLOCK_CHARACTERS` that no sentence crosses."""
    normalized, positions = normalize_text(text)
    offset = 0
    for paragraph in normalized.split("\n") if normalized else ():
        for start, end in pairwise(_find_cuts(paragraph, MAX_BLOCK_CHARACTERS // 2, MAX_BLOCK_CHARACTERS)):
            block_text = paragraph[start:end].rstrip()
            yield Block(block_text, positions[offset + start : offset + start + len(block_text)])
        offset += len(paragraph) + 1


def split_into_passages(text: str, min_characters: int, max_characters: int) -> list[Span]:
    """Return consecutive `(start, end)` spans of `text` that together hold every character but whitespace.

    A passage ends at the first sentence boundary after `min_characters`, or between two words if there is none within
    `max_characters`. Lengths are those of the normalized text, so line endings and wrapping do not move a boundary.
    """
    if not 0 <= min_characters <= max_characters or max_characters < 1:
        raise ValueError(
            f"Expected 0 <= min_characters <= max_characters and max_characters >= 1, but got "
            f"min_characters={min_characters} and max_characters={max_characters}."
        )
    normalized, positions = normalize_text(text)
    if not normalized:
        return []
    starts = positions[_find_cuts(normalized, min_characters, max_characters)[:-1]].tolist()
    return [(start, start + len(text[start:end].rstrip())) for start, end in pairwise([*starts, len(text)])]
