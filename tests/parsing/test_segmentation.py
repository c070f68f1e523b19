import textwrap
from dataclasses import replace

import pytest
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st

from graphtree_hf import read_conllu
from graphtree_hf.parsing.parsers import Parsers
from graphtree_hf.parsing.segmentation import normalize_whitespace, split_into_passages
from graphtree_hf.parsing.token_alignment import build_token_fields, truncate
from tests.parsing.checks import AWKWARD, assert_valid
from tests.parsing.test_parsed_inputs import CONLLU

RULES = Parsers(None, None)
# Each "|" marks the start of a sentence.
SEGMENTED_TEXTS = [
    "8. The court held a hearing.\n|9. It was adjourned.",
    "8. The court held a hearing. |9. It was adjourned.",
    "iv.\n\nThe court held a hearing.",
    "THE FACTS\n|8. The court held a hearing.",
    "The Act provides:\n|2. Everyone has a right to a hearing.",
    "The Act provides: “2. Everyone has a right to a hearing.”",
    "3. Rent\n|3.1 The tenant must:\n|(a) pay the rent; and\n|(b) clean the flat\n|3.2 The landlord may enter.",
    "The tenant must\n|(i) pay the rent\n|(ii) clean the flat",
    "The flat has these faults:\n|- the boiler leaks\n|- the window sticks",
    "Faults\n|• the boiler leaks\n  in winter\n|• the window sticks",
    "The tenant\n- who had never complained about the flat\nor its boiler\n- paid the rent.",
    "He relied on Article\n8. |The court agreed.",
    "The duty in paragraph\n(a) applies and that in paragraph\n(b) does not.",
    "Under Art. 6 para. 1 of the Convention, app. no. 1234/05 was refused.",
    "He said no. |She studied modern art. |It paid well.",
    "See Roe v. Wade, 410 U.S. 113, 93 S. Ct. 705 (1973); Fed. R. Civ. P. 12(b). |The claim fails.",
    "Acme Inc. shall pay under s. 12(3) of the Act, cf. Sch. 2, pp. 4-5. |It has not.",
    "The agree\xad\nment ends.",
    "The tenant must\n\fpay the rent.",
    "The tenant must\n\n12\n\n\fpay the rent.\n\n\f|The landlord may enter.",
    "法院审理了此案。|他说：“走吧。”|上诉被\n驳回！",
    "mr . smith gave it 6 . 5 points . |it was a good film .",
]
FRAGMENTS = [" ", "\n", "\n\n", "\r\n", "\f", "\xad", ". ", "--", "the ", "8. ", "(a) ", "- ", "•", "。", "Art. ", "7"]
ANY_TEXT = st.lists(st.text(max_size=4) | st.sampled_from(FRAGMENTS), max_size=40).map("".join)


def parse_one(parsers, text):
    (document,) = parsers.parse([text], 10**6)
    return document


@pytest.mark.parametrize("use_parsers", [True, False])
@pytest.mark.parametrize("segmented", SEGMENTED_TEXTS, ids=lambda text: ascii(text[:30]))
def test_sentences(processor, segmented, use_parsers):
    text = segmented.replace("|", "")
    document = parse_one(processor.parsers if use_parsers else RULES, text)
    assert_valid(document, phrases=use_parsers, heads=use_parsers)
    actual = [text[slice(*sentence.span)] for sentence in document.sentences]
    assert actual == [sentence.strip() for sentence in segmented.split("|")]


def test_soft_hyphens_and_page_breaks_give_the_clean_tokens(processor):
    assert processor.parse("The agree\xad\nment ends.").sentences[0].words == ["The", "agreement", "ends", "."]
    actual, expected = processor("The ten\xadant must\n\n\fpay."), processor("The tenant must pay.")
    assert all(actual[name].tolist() == expected[name].tolist() for name in expected)


def test_words_from_rules():
    (sentence,) = parse_one(RULES, "The cafe\u0301 didn't pay $1,200.50 (हिन्दी, 法院)...").sentences
    assert " ".join(sentence.words) == "The cafe\u0301 didn't pay $ 1,200.50 ( हिन्दी , 法 院 ) ..."
    assert sentence.spaces[:6] == [True, True, True, True, True, False]


@given(ANY_TEXT | st.sampled_from(AWKWARD))
def test_rules_keep_every_character(text):
    assert_valid(parse_one(RULES, text), phrases=False, heads=False)


def test_no_spacy_model_means_no_parsers():
    assert Parsers.from_models(None, None) == Parsers.from_models(None, "bundled") == RULES
    with pytest.raises(ValueError, match="benepar_model='benepar_en3' needs"):
        Parsers.from_models(None, "benepar_en3")
    assert_valid(parse_one(RULES, read_conllu(CONLLU)), phrases=False, heads=False)


def test_token_fields_without_trees():
    sentences = parse_one(RULES, "It rained. We left it.").sentences
    fields = build_token_fields(*truncate(sentences, [[5], [6, 7], [8], [9], [10], [5], [8]], 6, "right"), (1, 2))
    assert fields["input_ids"].tolist() == [1, 5, 6, 7, 8, 9, 10, 2]
    assert fields["sentence_index"].tolist() == [0, 1, 1, 1, 1, 2, 2, 0]
    assert not fields["dependency_heads"].any() and not fields["phrase_depths"].any()


@given(ANY_TEXT, st.integers(0, 30), st.integers(1, 30))
def test_passages_hold_every_character_in_order(text, min_characters, margin):
    passages = [text[start:end] for start, end in split_into_passages(text, min_characters, min_characters + margin)]
    assert all(passage and passage == passage.strip() for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


@given(st.integers(20, 100), st.sampled_from(["\n", "\r\n"]))
def test_passages_end_at_sentences_however_the_text_is_wrapped(width, newline):
    paragraphs = [
        f"{number}. Mr. Smith relied on Art. 6 para. 1 in app. no. 12/05. He lost." for number in range(1, 21)
    ]
    text = (2 * newline).join(newline.join(textwrap.wrap(paragraph, width)) for paragraph in paragraphs)
    passages = [normalize_whitespace(text[start:end]) for start, end in split_into_passages(text, 127, 200)]
    assert passages == ["\n".join(paragraphs[index : index + 2]) for index in range(0, 20, 2)]


def test_a_long_sentence_is_not_cut_after_an_abbreviation():
    text = "see Art. 6 and " * 40
    passages = [text[start:end] for start, end in split_into_passages(text, 20, 39)]
    assert all(len(passage) <= 39 and not passage.endswith("Art.") for passage in passages)
    with pytest.raises(ValueError, match="min_characters=9 and max_characters=5"):
        split_into_passages(text, 9, 5)


def test_the_fingerprint_of_datasets_covers_the_version_of_the_rules():
    assert Hasher.hash(RULES) == Hasher.hash(replace(RULES)) != Hasher.hash(replace(RULES, version=RULES.version - 1))
