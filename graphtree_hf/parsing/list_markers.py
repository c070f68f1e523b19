"""Bullets and enumerators, and the lines that start a list item."""

import re
from collections.abc import Sequence

BULLET_SYMBOLS = "•◦▪▫‣●○■□►➢\uf0a7\uf0b7"  # The last two are Word's bullets as they are extracted from a PDF.
BULLET = rf"[{BULLET_SYMBOLS}]|[-*+–—·](?= |$)"
ORDINAL = r"\d{1,3}|[a-zA-Z]|(?=[ivx])x{0,3}(?:i[xv]|v?i{0,3})|(?=[IVX])X{0,3}(?:I[XV]|V?I{0,3})"
ENUMERATOR = rf"(?:\d{{1,3}}(?:\.\d{{1,3}}){{1,5}}\.?|\(?(?:{ORDINAL})\)|(?:{ORDINAL}) ?\.|\[\d{{1,3}}\])(?= |$)"
LIST_MARKER = re.compile(rf"(?P<bullet>{BULLET})|{ENUMERATOR}")

LAST_ORDINAL = re.compile(r"([^\W_]+)\W*$")
CLAUSE_END = re.compile(r"(?:[.!?:;][\"'”’)]?|[;,] (?:and|or))$")
# After these words, a number at the start of a line is a wrapped cross-reference.
REFERENCE_WORD = re.compile(r"\b(?:article|(?:sub)?(?:paragraph|section|clause)|rule|schedule|page)s?$|§$", re.I)
ROMAN_NUMERALS = {
    "x" * tens + units: 10 * tens + value
    for tens in range(4)
    for value, units in enumerate(["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"])
}


def _read_enumerator(marker: str) -> list[tuple[str, int]]:
    """Return each `(format, value)` that `marker` can mean: "(i)" is both the first numeral and the ninth letter."""
    match = LAST_ORDINAL.search(marker)
    assert match, "every enumerator contains an ordinal"
    ordinal = match[1]
    template = f"{marker[: match.start()]}{{}}{marker[match.end(1) :]}"
    if ordinal.isdecimal():
        return [(template.format("1"), int(ordinal))]
    readings = []
    if len(ordinal) == 1:
        readings.append((template.format("A" if ordinal.isupper() else "a"), ord(ordinal.lower()) - ord("a") + 1))
    if ordinal.lower() in ROMAN_NUMERALS:
        readings.append((template.format("I" if ordinal.isupper() else "i"), ROMAN_NUMERALS[ordinal.lower()]))
    return readings


def find_list_items(lines: Sequence[str]) -> set[int]:
    """Return the indices of the `lines` (stripped, with single spaces) that start a list item.

    Hard wrapping also puts numbers and dashes at the start of a line, so a marker alone is not enough. An enumerator
    must be next in sequence to another one, or open a capitalized line after a colon or an upper-case heading. A dash
    must follow the end of a clause or an item, or repeat on the next line.
    """
    items: set[int] = set()
    last_enumerators: dict[str, tuple[int, int]] = {}  # By format: the value and the line index.
    open_bullets: set[str] = set()
    for index, line in enumerate(lines):
        if not line:
            open_bullets.clear()
        if not (match := LIST_MARKER.match(line)):
            continue
        previous_end = lines[index - 1][-20:] if index else ""
        if bullet := match["bullet"]:
            is_repeated = index + 1 < len(lines) and lines[index + 1].startswith(f"{bullet} ")
            if not previous_end or bullet in open_bullets or is_repeated or CLAUSE_END.search(previous_end):
                items.add(index)
                open_bullets.add(bullet)
        elif not REFERENCE_WORD.search(previous_end):
            is_capitalized = line[match.end() :].lstrip()[:1].isupper()
            if is_capitalized and (previous_end.endswith(":") or (previous_end.isupper() and not line.isupper())):
                items.add(index)
            for marker_format, value in _read_enumerator(match[0]):
                last_value, last_index = last_enumerators.get(marker_format, (value, index))
                if last_value == value - 1:
                    items.update((last_index, index))
                last_enumerators[marker_format] = value, index
            # A numbered subclause below its heading, as in "3. Rent" and "3.1 The tenant".
            if (parent := last_enumerators.get("1.")) and match[0].rstrip(".") == f"{parent[0]}.1":
                items.update((parent[1], index))
    return items
