"""Documents that users have already parsed."""

from collections.abc import Iterable
from dataclasses import replace
from io import StringIO
from typing import TYPE_CHECKING

from .document import Document, Sentence, Span, normalize_phrases

if TYPE_CHECKING:
    from conllu import TokenList
    from nltk import Tree


def _describe_sentence(number: int, words: Iterable[str]) -> str:
    text = " ".join(words)
    return f"Sentence {number} ({text if len(text) < 60 else text[:57] + '...'!r})"


def validate_document(document: Document) -> Document:
    """Return the document with its phrases normalized, or raise an error that names the first malformed sentence."""
    sentences = []
    for number, sentence in enumerate(document.sentences, 1):
        try:
            sentence.check()
        except ValueError as error:
            raise ValueError(f"{_describe_sentence(number, sentence.words)} is malformed: {error}.") from None
        phrases = normalize_phrases(sentence.phrases, len(sentence.words)) if sentence.phrases else []
        sentences.append(replace(sentence, phrases=phrases))
    return Document(document.text, sentences)


def _collect_spans(tree: "Tree | str", start: int, spans: list[Span], leaves: list[str]) -> int:
    if isinstance(tree, str):
        leaves.append(tree)
        return start + 1
    end = start
    for child in () if tree.label() == "-NONE-" else tree:  # A trace is not a word.
        end = _collect_spans(child, end, spans, leaves)
    spans.append((start, end))
    return end


def _read_phrases(bracketed: str, words: list[str]) -> list[Span]:
    from benepar.ptb_unescape import ptb_unescape
    from nltk import Tree

    spans: list[Span] = []
    leaves: list[str] = []
    _collect_spans(Tree.fromstring(bracketed, leaf_pattern=r"[^ \t\r\n()]+"), 0, spans, leaves)
    if len(leaves) != len(words):
        raise ValueError(f"its bracketed tree has {len(leaves)} words, not {len(words)}")
    for leaf, word in zip(ptb_unescape(leaves), ptb_unescape(words), strict=True):
        if [*filter(str.isalnum, leaf)] != [*filter(str.isalnum, word)]:
            raise ValueError(f"its bracketed tree has {leaf!r} instead of {word!r}")
    return normalize_phrases(spans, len(words))


def _read_sentence(tokens: "TokenList", offset: int) -> tuple[Sentence, str]:
    # Multiword ranges and empty nodes have tuples for ids.
    ranges = [token for token in tokens if isinstance(token["id"], tuple) and token["id"][1] == "-"]
    rows = [token for token in tokens if isinstance(token["id"], int)]
    if [row["id"] for row in rows] != list(range(1, len(rows) + 1)) or any(row.get("head") is None for row in rows):
        raise ValueError("its words need ids that count from 1, and a HEAD each")
    joined_ids: set[int] = set()  # The ids of the words with no space after them.
    for token in ranges:
        first, _, last = token["id"]
        # "can" and "not" spell "cannot", but "zu" and "dem" do not spell "zum".
        if "".join(row["form"] for row in rows[first - 1 : last]).lower() == token["form"].lower():
            joined_ids.update(range(first, last))
    for token in (*rows, *ranges):
        if (token.get("misc") or {}).get("SpaceAfter") == "No":
            joined_ids.add(token["id"] if isinstance(token["id"], int) else token["id"][2])
    text, spans = "", []
    spaces = [row["id"] - 1 not in joined_ids for row in rows]
    for row, space in zip(rows, spaces, strict=True):
        text += " " * (space and bool(text)) + row["form"]
        spans.append((offset + len(text) - len(row["form"]), offset + len(text)))
    heads = [(row["head"] or row["id"]) - 1 for row in rows]
    return Sentence([row["form"] for row in rows], spans, spaces, heads, []), text


def read_conllu(conllu_text: str, trees: Iterable[str] | None = None) -> Document:
    """Read one document from CoNLL-U, with a bracketed tree for each sentence, as CoreNLP writes them.

    Without `trees`, the processor's benepar model finds the phrases. The document's text is rebuilt from its words.
    """
    import conllu

    blocks: list[TokenList] = []
    try:
        for tokens in conllu.parse_incr(StringIO(conllu_text.removeprefix("\ufeff"), newline=None)):
            blocks += [tokens] if tokens else []
    except conllu.exceptions.ParseException as error:
        raise ValueError(f"Sentence {len(blocks) + 1} is not valid CoNLL-U: {error}") from None
    bracketed = None if trees is None else [tree for tree in trees if tree.strip()]
    if bracketed is not None and len(bracketed) != len(blocks):
        raise ValueError(f"There are {len(bracketed)} bracketed trees for {len(blocks)} sentences. Pass one for each.")
    sentences, texts, offset = [], [], 0
    for index, tokens in enumerate(blocks):
        try:
            sentence, text = _read_sentence(tokens, offset)
            sentences.append(
                replace(sentence, phrases=_read_phrases(bracketed[index], sentence.words) if bracketed else [])
            )
        except ValueError as error:
            name = _describe_sentence(index + 1, (token["form"] for token in tokens))
            raise ValueError(f"{name} is malformed: {error}.") from None
        texts.append(text)
        offset += len(text) + 1
    return validate_document(Document(" ".join(texts), sentences))
