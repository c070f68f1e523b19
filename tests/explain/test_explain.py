import json
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from peft import LoraConfig, get_peft_model

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor, explain
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION
from graphtree_hf.token_budget import find_token_positions
from tests.builders import LABELS, TEXTS, compute_logits, perturb_weights
from tests.explain.conftest import BUDGET, add_token_budget
from tests.parsing.checks import AWKWARD

TEXT = " ".join(TEXTS)
THREE_LABELS = [*LABELS, "sport"]


def assert_terms_add_up(model, processor, text):
    """Check that the sentences sum to the logits, the words to the sentences, and the phrases' words to the phrases."""
    explanation = explain(model, processor, text)
    sentence_scores = np.array([list(sentence.scores.values()) for sentence in explanation.sentences])
    expected = compute_logits(model, processor, [text])[0]
    assert_allclose(sentence_scores.sum(0) + list(explanation.base_scores.values()), expected, atol=1e-4)
    assert_allclose(list(explanation.logits.values()), expected, atol=1e-5)
    assert all(first.span[1] <= second.span[0] for first, second in pairwise(explanation.sentences))
    for sentence, scores in zip(explanation.sentences, sentence_scores, strict=True):
        word_scores, word_spans = sentence.word_scores, np.array(sentence.parse.word_spans)
        assert_allclose(word_scores.sum(0), scores, atol=1e-4)
        assert all(a[1] <= b[0] for a, b in pairwise(sorted(phrase.span for phrase in sentence.phrases)))
        for phrase in sentence.phrases:
            is_inside = (word_spans[:, 0] >= phrase.span[0]) & (word_spans[:, 1] <= phrase.span[1])
            assert_allclose(list(phrase.scores.values()), word_scores[is_inside].sum(0), atol=1e-5)
            assert phrase.text == explanation.text[slice(*phrase.span)] and phrase.text in sentence.text
    return explanation


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"label_pooling": False, "document_pooling": "max"},
        {"problem_type": MULTI_LABEL},
        {"problem_type": REGRESSION, "target_mean": [3.0, 1.0, 0.0], "target_scale": [2.0, 0.5, 1.0]},
    ],
)
@pytest.mark.parametrize("token_budget", ["never set", BUDGET, None])
def test_terms_add_up_for_every_task(build_calibrated_model, processor, settings, token_budget):
    model = build_calibrated_model(THREE_LABELS, **settings)
    if token_budget != "never set":
        processor = add_token_budget(processor, model, token_budget)
    explanation = assert_terms_add_up(model, processor, TEXT)
    assert any(sentence.skipped for sentence in explanation.sentences) == (token_budget == BUDGET)
    assert " ".join(sentence.text for sentence in explanation.sentences).split() == TEXT.split()


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_terms_add_up_for_released_formats(name):
    path = Path(__file__).parents[1] / "ecosystem" / name
    model, processor = (
        GraphTreeForSequenceClassification.from_pretrained(path),
        GraphTreeProcessor.from_pretrained(path),
    )
    assert_terms_add_up(model, processor, TEXT)


def test_terms_add_up_with_an_adapter(build_calibrated_model, processor):
    config = LoraConfig(task_type="SEQ_CLS", target_modules=r".*encoder.*\.query")
    model = perturb_weights(get_peft_model(build_calibrated_model(), config))
    assert assert_terms_add_up(model, processor, TEXT).table.ngram_scores.any()


def test_a_head_with_no_weight_has_no_terms(build_calibrated_model, processor):
    model = build_calibrated_model()
    model.config.ngram_weight = 0.0
    explanation = assert_terms_add_up(model, add_token_budget(processor, model), TEXT)
    skipped = [sentence for sentence in explanation.sentences if sentence.skipped]
    assert skipped and not any(sentence.phrases or any(sentence.scores.values()) for sentence in skipped)


def test_terms_add_up_for_awkward_and_parsed_documents(build_calibrated_model, processor):
    model = build_calibrated_model()
    limited = add_token_budget(processor, model, 16)
    for text in AWKWARD:
        assert_terms_add_up(model, limited, f"{TEXTS[0]} {text[:60]} {TEXTS[1]}")
    for document in (processor.parse(TEXT), TEXTS, "\u200b\n\n" + TEXT + "\n\n\u200b"):
        assert_terms_add_up(model, limited, document)


def test_ngram_terms_go_to_the_sentences_and_words_of_their_tokens(build_calibrated_model, processor):
    model, text = build_calibrated_model(), TEXT.replace(" the ", "\r\n  the ") * 3
    processor = add_token_budget(processor, model, 100)
    explanation, (prepared,) = explain(model, processor, text), processor.prepare_documents([text])
    positions = find_token_positions(processor.get_plain_tokenizer(), text, prepared.passages)
    token_scores = 1.5 * model.ngram_head.compute_contributions(prepared.passages.token_ids, range(len(positions)))

    def sum_tokens(spans):
        return torch.stack([token_scores[(start <= positions) & (positions < end)].sum(0) for start, end in spans])

    assert_allclose(explanation.table.ngram_scores, sum_tokens(explanation.table.spans), atol=1e-5)
    skipped = [sentence for sentence in explanation.sentences if sentence.skipped]
    assert len(skipped) > 10 and not any(
        sentence.kept or sentence.attention or sentence.parse.heads for sentence in skipped
    )
    for sentence in skipped:
        assert_allclose(sentence.word_scores, sum_tokens(sentence.parse.word_spans), atol=1e-5)


def test_a_skipped_sentence_can_be_the_top_evidence(build_calibrated_model, processor):
    model = build_calibrated_model()
    processor = add_token_budget(processor, model)
    expected = next(sentence for sentence in explain(model, processor, TEXT).sentences if sentence.skipped)
    word = next(word for word in expected.parse.words if TEXT.lower().count(word.lower()) == 1)
    feature_index, _ = model.ngram_head.compute_token_shares(processor.encode(word)[1:-1])
    model.ngram_head.weight[feature_index[0, 0], 0] += 1000
    actual = explain(model, processor, TEXT).evidence("law")[0]
    assert (actual.span, actual.skipped, [phrase.text for phrase in actual.phrases]) == (expected.span, True, [word])


def test_a_model_without_parsers_has_phrases(build_calibrated_model, encoder):
    processor = GraphTreeProcessor.from_encoder_pretrained(encoder, spacy_model=None, benepar_model=None)
    explanation = assert_terms_add_up(build_calibrated_model(sentence_pooling="mean"), processor, TEXT)
    assert explanation.evidence()[0].phrases and "<mark>" in explanation.to_html()


def test_one_forward_pass_describes_every_sentence(build_model, processor):
    model, calls = build_model(selection_threshold=1.0).train(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    explanation = explain(model, processor, TEXT)
    explanation.to_html()
    assert len(calls) == 1 and model.training
    assert [sentence.parse for sentence in explanation.sentences] == processor.parse(TEXT).sentences
    assert {sentence.kept for sentence in explanation.sentences} == {True, False}
    assert sum(sentence.attention for sentence in explanation.sentences if sentence.kept) == pytest.approx(1)
    assert_allclose(
        list(explanation.scores.values()), compute_logits(model, processor, [TEXT])[0].softmax(0), atol=1e-6
    )


def test_the_ranking_ignores_what_all_labels_share(build_calibrated_model, processor):
    model = build_calibrated_model(THREE_LABELS)
    before = explain(model, processor, TEXT)
    model.ngram_head.weight += 10 * torch.arange(len(model.ngram_head.weight))[:, None].sin()
    after = explain(model, processor, TEXT)
    assert after.sentences[0].scores != pytest.approx(before.sentences[0].scores, abs=0.01)
    assert [each.span for each in after.evidence("sport")] == [each.span for each in before.evidence("sport")]
    expected = [each.scores["law"] - (each.scores["food"] + each.scores["sport"]) / 2 for each in after.evidence("law")]
    assert [each.margins["law"] for each in after.evidence("law")] == pytest.approx(sorted(expected)[::-1], abs=1e-4)
    with pytest.raises(ValueError, match="label='Law' is not one of"):
        after.evidence("Law")


def test_labels_follow_the_thresholds_and_the_ids(build_model, processor):
    model = build_model(problem_type=MULTI_LABEL)
    model.config.id2label = {1: "food", 0: "law"}
    for thresholds, expected in [([0.001, 0.999], ["law"]), ([0.999, 0.001], ["food"]), ([0.999, 0.999], [])]:
        model.config.label_thresholds = thresholds
        explanation = explain(model, processor, TEXT)
        assert explanation.labels == expected and list(explanation.scores) == LABELS
        assert str(explanation).startswith(expected[0] if expected else "No label applies")


def test_quotations_are_distinct_and_signed(build_calibrated_model, processor):
    explanation = explain(build_calibrated_model(), processor, f"{TEXT} {TEXT}")
    for sign in (1, -1):
        quotations = explanation.find_quotations("law", 100, against=sign < 0)
        strengths = [sign * quotation.margin for quotation in quotations]
        assert strengths == sorted(strengths, reverse=True) and min(strengths) > 0
        assert len({quotation.sentence.text for quotation in quotations}) == len(quotations)
        assert all(sign * (each.scores["law"] - each.scores["food"]) > 0 for q in quotations for each in q.phrases)


def test_an_explanation_is_independent_of_the_model(build_calibrated_model, processor):
    model = build_calibrated_model()
    processor = add_token_budget(processor, model)
    expected, explanation = json.dumps(explain(model, processor, TEXT).to_dict()), explain(model, processor, TEXT)
    perturb_weights(model).ngram_head.weight.zero_()
    assert json.dumps(pickle.loads(pickle.dumps(explanation)).to_dict()) == expected


@pytest.mark.parametrize("text", ["", " \n", "\u200b"])
def test_a_blank_text_is_refused(model, processor, text):
    with pytest.raises(ValueError, match="empty or blank"):
        explain(model, processor, text)
