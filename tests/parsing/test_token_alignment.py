import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.parsing import token_alignment
from graphtree_hf.parsing.token_alignment import merge_added_tokens
from tests.builders import MINILM, TEXTS, build_random_sentence


@pytest.fixture(scope="module", params=[MINILM, "FacebookAI/roberta-base"])
def extended_processor(request, processor):
    tokenizer = AutoTokenizer.from_pretrained(request.param)
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    extended = GraphTreeProcessor(processor.parsers, tokenizer_object=backend, **tokenizer.special_tokens_map)
    extended.add_tokens(["[PARTY]", "notice period", "lessee", "end. It"])
    return extended


@pytest.mark.parametrize(
    "text", ["The notice period binds [PARTY], the lessee and [PARTY] alone.", "This is the end. It failed. We left."]
)
def test_added_tokens_are_emitted_as_by_encode(extended_processor, text):
    encoded, document = extended_processor(text), extended_processor.parse(text)
    assert encoded["input_ids"].tolist() == extended_processor.encode(text)
    words = [word for sentence in document.sentences for word in sentence.words]
    assert len(words) == encoded["word_index"].max() and {"notice period", "end. It"} & set(words)
    assert extended_processor(document)["input_ids"].tolist() == encoded["input_ids"].tolist()


@given(st.integers(), st.lists(st.sampled_from(["notice", "period", "the"]), min_size=1, max_size=20))
def test_merging_words_keeps_valid_trees(extended_processor, seed, words):
    sentence = build_random_sentence(random.Random(seed), words)
    (merged,) = merge_added_tokens(extended_processor.backend_tokenizer, [sentence])
    merged.check()
    assert " ".join(merged.words) == " ".join(words)
    assert merged.words.count("notice period") == " ".join(words).count("notice period")


def test_chunks_do_not_change_tokens(extended_processor, monkeypatch):
    text = " ".join([*TEXTS, 'They cannot waive the notice period ("never").'])
    expected = extended_processor(text)
    monkeypatch.setattr(token_alignment, "MIN_CHUNK_WORDS", 3)
    assert all(values.tolist() == expected[name].tolist() for name, values in extended_processor(text).items())
