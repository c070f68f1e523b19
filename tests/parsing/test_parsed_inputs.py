from dataclasses import replace

import pytest
import spacy
from datasets import Dataset

from graphtree_hf import Document, read_conllu
from tests.builders import TEXTS, compute_logits
from tests.parsing.checks import AWKWARD, assert_valid, get_trees

CONLLU = """# sent_id = 1
1	Dogs	_	_	_	_	4	nsubj	_	_
2-3	cannot	_	_	_	_	_	_	_	_
2	can	_	_	_	_	4	aux	_	_
3	not	_	_	_	_	4	advmod	_	_
4	fly	_	_	_	_	0	root	_	SpaceAfter=No
4.1	far	_	_	_	_	_	_	_	_
5	.	_	_	_	_	4	punct	_	_

1	(	_	_	_	_	2	punct	_	SpaceAfter=No
2	Sorry	_	_	_	_	0	root	_	SpaceAfter=No
3	)	_	_	_	_	2	punct	_	_
"""
TREES = [
    "(ROOT (S (NP (NNS Dogs)) (VP (MD can) (RB not)\n  (VP (VB fly) (NP (-NONE- *T*)))) (. .)))",
    "( (INTJ (-LRB- -LRB-) (UH Sorry) (-RRB- -RRB-)))",
]


def test_paragraphs_end_sentences(processor):
    paragraphs = ["The facts", "", "the applicant was born in 1970"]
    document = processor.parse(paragraphs)
    assert [document.text[slice(*each.span)] for each in document.sentences] == [paragraphs[0], paragraphs[2]]
    rows = Dataset.from_dict({"text": [paragraphs, []]}).map(lambda batch: processor(batch["text"]), batched=True)
    assert rows[0]["input_ids"] == processor(document.text)["input_ids"].tolist()
    with pytest.raises(ValueError, match="batched=True"):
        processor.pad([processor(paragraphs)])


def test_spacy_doc(processor):
    nlp = spacy.load("en_core_web_sm", exclude=["ner"])
    assert get_trees(processor.parse(nlp(TEXTS[0]))) == get_trees(processor.parse(TEXTS[0]))
    for doc in nlp.pipe(text for text in AWKWARD if "\ud83d" not in text):
        assert_valid(processor.parse(doc))
    doc = spacy.tokens.Doc(nlp.vocab, ["Dogs", "chase", "cats"], heads=[1, 1, 0], deps=["dep", "ROOT", "dep"])
    assert processor(doc)["dependency_heads"].tolist() == [0, 2, 2, 1, 0]
    with pytest.raises(ValueError, match="no dependency parse"):
        processor(nlp.make_doc("Not parsed."))


@pytest.mark.parametrize("text", [CONLLU, "\ufeff" + CONLLU.replace("\n", "\r\n")])
def test_conllu_with_trees(processor, model, text):
    document = processor.parse(read_conllu(text, TREES))
    assert document.text == "Dogs cannot fly. (Sorry)"
    assert_valid(document)
    assert [each.heads for each in document.sentences] == [[3, 3, 3, 3, 3], [1, 1, 1]]
    assert [each.phrases for each in document.sentences] == [[(0, 5), (1, 4)], [(0, 3)]]
    assert compute_logits(model, processor, [document, TEXTS[0]]).isfinite().all()


def test_conllu_alone_gets_phrases_from_benepar(processor):
    assert_valid(processor.parse(read_conllu(CONLLU)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Sorry\t_\t_\t_\t_\t0", "Sorry\t_\t_\t_\t_\t1", "0 roots"),
        ("(\t_\t_\t_\t_\t2", "(\t_\t_\t_\t_\t0", "2 roots"),
        ("(\t_\t_\t_\t_\t2", "(\t_\t_\t_\t_\t9", "outside"),
        ("(\t_\t_\t_\t_\t2", "(\t_\t_\t_\t_\t_", "a HEAD each"),
        ("(\t_\t_\t_\t_\t2", "(\t_\t_\t_\t_\tx", "not valid CoNLL-U"),
        ("(UH Sorry)", "(UH Sorry", "expected"),
        ("(UH Sorry)", "", "2 words, not 3"),
        ("(UH Sorry)", "(UH Thanks)", "'Thanks' instead of 'Sorry'"),
    ],
)
def test_a_malformed_tree_names_its_sentence(old, new, message):
    with pytest.raises(ValueError, match=f"Sentence 2 .*{message}"):
        read_conllu(CONLLU.replace(old, new), [tree.replace(old, new) for tree in TREES])


@pytest.mark.parametrize(
    ("change", "message"), [({"heads": [1, 0, 3, 3, 3]}, "cycle"), ({"phrases": [(0, 3), (2, 5)]}, "crosses")]
)
def test_a_malformed_document(processor, change, message):
    document = read_conllu(CONLLU, TREES)
    with pytest.raises(ValueError, match=f"Sentence 1 .*Dogs can not.*{message}"):
        processor(replace(document, sentences=[replace(document.sentences[0], **change)]))


def test_a_contraction_that_its_words_do_not_spell():
    rows = ["1-2 zum _", "1 zu 3", "2 dem 3", "3 Haus 0"]
    conllu = "".join("{}\t{}\t_\t_\t_\t_\t{}\t_\t_\t_\n".format(*row.split()) for row in rows)
    assert read_conllu(conllu).text == "zu dem Haus"


def test_a_document_without_heads_is_rejected_where_trees_are_used(processor):
    (sentence,) = read_conllu(CONLLU).sentences[:1]
    with pytest.raises(ValueError, match="without heads"):
        processor(Document("Dogs cannot fly.", [replace(sentence, heads=[])]))
