from graphtree_hf.parsing.document import normalize_phrases
from graphtree_hf.parsing.segmentation import replace_surrogates

AWKWARD = [
    "",
    " \t\r\n\n ",
    "It ends with a break.\n\n",
    "\ufeffA mark comes first.  Two spaces\u00a0and a hard one.",
    "> On Monday you wrote:\r\n> please send the\r\n> signed copy\r\n\r\n-- \r\nThe office",
    "| item | price |\n|---|---:|\n| tea | 3.50 |\n\tTotal\t3.50",
    "def f(x):\n    return {x: [1, 2]}  # C:\\dir\\\n",
    "See https://example.com/a_(b)?x=1&y=2 or https://example.com/" + "q7" * 400,
    "Good 😀 👨‍👩‍👧 !",
    "日本語の文です。" * 60 + " Это текст. نص عربي",
    "\u200b",
    "a \x00 b \x07 \x1b[31m \u00ad \ufffd \u200e\x85 c\x0cd \u0301",
    "ends in nul\x00",
    "A lone \ud83d surrogate.",
    "Use </s> and <s> and <pad> and [SEP] and [PAD] here.",
    "the dog saw a cat and " * 60,
    "!" * 700,
    " ".join(f"zq{number}xv7jk2w9qz4xj8vk1wq6" for number in range(80)),
]


def get_visible_text(text):
    return "".join(replace_surrogates(text).replace("\xad", "").split())


def assert_valid(document, phrases=True, heads=True):
    """Assert valid trees, and that every visible character is in exactly one word, at that word's span."""
    end = 0
    for sentence in document.sentences:
        sentence.check()
        assert len(sentence.words) <= 80 and bool(sentence.heads) == heads
        assert sentence.phrases == (normalize_phrases(sentence.phrases, len(sentence.words)) if phrases else [])
        for word, (first, last) in zip(sentence.words, sentence.word_spans, strict=True):
            assert end <= first < last and get_visible_text(document.text[first:last]) == word.replace("\xad", "")
            end = last
    words = "".join(word for sentence in document.sentences for word in sentence.words)
    assert words.replace("\xad", "") == get_visible_text(document.text)


def get_trees(document):
    return [(sentence.words, sentence.spaces, sentence.heads, sentence.phrases) for sentence in document.sentences]
