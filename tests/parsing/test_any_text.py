import random
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.parsing.segmentation import MAX_BLOCK_CHARACTERS, split_into_blocks
from tests.builders import TEXTS, build_random_sentence, compute_logits
from tests.parsing.checks import AWKWARD, assert_valid, get_trees

PROSE = [
    "The well-known tenant--a long-standing one--didn't pay the pre- and post-sale fees. Mr. Smith's agent wrote "
    '(on 3 May, at 4.30 p.m.) that "the so-called deposit" was lost. The court cannot agree.',
    "Costs follow the event -- as usual. They come to $1,200.50, or 12% of a self-assessed, non-refundable claim.",
]


def test_trees_of_a_plain_sentence(processor):
    first, second = processor.parse("The court heard the appeal.  It failed.").sentences
    assert (first.span, second.span) == ((0, 27), (29, 39))
    assert first.words == ["The", "court", "heard", "the", "appeal", "."]
    assert first.heads == [1, 2, 2, 4, 2, 2]
    assert first.phrases == [(0, 6), (0, 2), (2, 5), (3, 5)]
    assert first.compute_phrase_depths() == [2, 1, 2, 3, 1, 0]


@pytest.mark.parametrize(
    "text",
    [*AWKWARD, "the dog saw a cat " * 2000, "x" * 50_000, "a.b-(" * 4000],
    ids=lambda text: ascii(text[:20]),
)
def test_edge_case_text(processor, text):
    assert_valid(processor.parse(text))


def test_edge_case_texts_are_classified(processor, model):
    assert compute_logits(model, processor, [*AWKWARD, "7x" * 25_000]).isfinite().all()


@given(st.lists(st.text(st.characters(), max_size=8) | st.sampled_from([" ", "\n", "\r\n", ". ", "-", "--", "the "])))
def test_any_string(processor, parts):
    assert_valid(processor.parse("".join(parts)))


@given(st.integers(16, 100), st.sampled_from(["\n", "\r\n", "\r", " \n  "]), st.booleans())
def test_wrapping_and_line_ends_change_nothing(processor, width, newline, at_hyphens):
    wrapped = [
        textwrap.wrap(paragraph, width, break_on_hyphens=at_hyphens, break_long_words=False) for paragraph in PROSE
    ]
    document = processor.parse((2 * newline).join(map(newline.join, wrapped)) + newline)
    assert_valid(document)
    assert get_trees(document) == get_trees(processor.parse("\n\n".join(PROSE)))


def test_a_long_paragraph_is_cut_between_sentences():
    blocks = [block.text for block in split_into_blocks("Mr. Smith saw the Hon. Judge and then walked home. " * 300)]
    assert len(blocks) > 3 and max(map(len, blocks)) <= MAX_BLOCK_CHARACTERS
    assert all(block.startswith("Mr.") and block.endswith("home.") for block in blocks)


@given(st.integers(), st.integers(1, 60), st.integers(4, 20))
def test_splitting_keeps_every_word_and_gives_trees(seed, word_count, limit):
    sentence = build_random_sentence(random.Random(seed), [str(number) for number in range(word_count)])
    parts = list(sentence.split(limit))
    assert [word for part in parts for word in part.words] == sentence.words
    for part in parts:
        part.check()
        assert len(part.words) <= limit


def test_other_documents_in_a_batch_do_not_change_a_parse(processor):
    texts = ["", *TEXTS, "", ""]
    documents = processor.parsers.parse(texts, 1000)
    assert [get_trees(document) for document in documents] == [get_trees(processor.parse(text)) for text in texts]


@pytest.mark.parametrize("value", [None, 7, float("nan"), b"bytes"])
def test_a_value_that_is_not_text_is_rejected(processor, value):
    for call in (processor, processor.parse):
        with pytest.raises(TypeError, match=f"Expected a text, but the document is {value!r}"):
            call(value)
    with pytest.raises(TypeError, match="document 1 is"):
        processor(["Fine.", value])
    with pytest.raises(TypeError, match="Paragraph 1 of the document is"):
        processor.parse(["Fine.", value])


def test_size_limit(processor, checkpoint):
    with pytest.raises(ValueError, match=r"limit is 10,000,000 characters.*has 10,000,002"):
        processor("a " * 5_000_001)
    with pytest.raises(ValueError, match="limit is 5 characters"):
        GraphTreeProcessor.from_pretrained(checkpoint, max_characters=5)("Too long.")
