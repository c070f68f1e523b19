import random
from copy import copy

import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import AutoProcessor, pipeline

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.token_budget import find_token_positions, tokenize_passages
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import LABELS, TEXTS, compute_logits
from tests.parsing.checks import AWKWARD

BUDGET = 48
FILLERS = ["The bus into town runs every ten minutes.", "We often sit in the garden and read.", "It rained all day."]
CLUES = ["The judge dismissed the appeal.", "Stir the butter into the flour."]


def build_text(label, seed, sentence_count=24):
    rng = random.Random(seed)
    sentences = rng.choices(FILLERS, k=sentence_count)
    sentences.insert(rng.randrange(sentence_count // 2, sentence_count), CLUES[label])
    return " ".join(sentences)


@pytest.fixture(scope="module")
def trainer(build_model, processor, tmp_path_factory):
    rows = Dataset.from_dict({"text": [build_text(i % 2, i) for i in range(36)], "label": [0, 1] * 18})
    args = GraphTreeArguments(tmp_path_factory.mktemp("run"), max_steps=1, token_budget=BUDGET, use_cpu=True)
    trainer = GraphTreeTrainer(build_model(), args, None, rows.take(30), rows.skip(30), copy(processor))
    trainer.train()
    trainer.save_model()
    return trainer


def test_only_the_decisive_passages_are_parsed(trainer):
    text = build_text(1, seed=100, sentence_count=300)
    (prepared,) = trainer.processing_class.prepare_documents([text])
    sentences = [text[slice(*sentence.span)] for sentence in prepared.document.sentences]
    assert CLUES[1] in sentences and set(sentences) <= {*FILLERS, CLUES[1]}
    spans = sorted([*prepared.skipped_spans, *(sentence.span for sentence in prepared.document.sentences)])
    assert " ".join(text[slice(*span)] for span in spans) == text
    encoded = trainer.processing_class(text)
    assert len(encoded["input_ids"]) <= BUDGET + 2
    assert (encoded["ngram_ids"] - 1).tolist() == trainer.processing_class.encode(text)[1:-1]


def test_the_stock_pipeline_applies_the_saved_budget(trainer):
    texts = [build_text(0, 101), TEXTS[2], build_text(1, 102, sentence_count=90), ""]
    classify = pipeline("text-classification", trainer.args.output_dir)
    expected = compute_logits(trainer.model, trainer.processing_class, texts).softmax(1).amax(1)
    results = classify(texts, batch_size=3)
    assert classify.tokenizer.token_budget == BUDGET and [results[0]["label"], results[2]["label"]] == LABELS
    assert_close(torch.tensor([result["score"] for result in results]), expected)


def test_the_budget_can_be_changed_on_loading(trainer, processor):
    text, unlimited = build_text(0, 103), AutoProcessor.from_pretrained(trainer.args.output_dir, token_budget=None)
    assert unlimited(text)["input_ids"].tolist() == processor(text)["input_ids"].tolist()
    assert unlimited(text)["ngram_ids"].tolist() == trainer.processing_class(text)["ngram_ids"].tolist()


def test_layout_and_prior_parsing_do_not_change_the_selection(trainer, processor):
    text = build_text(0, 104)
    rows = trainer.processing_class([text, text.replace(" the ", "\r\nthe "), processor.parse(text)])["input_ids"]
    assert rows[0].tolist() == rows[1].tolist() == rows[2].tolist()


def test_truncation_and_fixed_padding_apply_to_every_field(trainer):
    batch = trainer.processing_class([build_text(0, 105), "Yes"], padding="max_length", truncation=True, max_length=20)
    assert {len(row) for rows in batch.values() for row in rows} == {20}


def test_awkward_texts(trainer):
    processor = trainer.processing_class
    assert compute_logits(trainer.model, processor, AWKWARD).isfinite().all()
    for text in [*AWKWARD, "cafe\u0301 " * 40]:
        passages = tokenize_passages(processor.get_plain_tokenizer(), text, BUDGET)
        positions = find_token_positions(processor.get_plain_tokenizer(), text, passages).tolist()
        assert len(positions) == len(passages.token_ids) and positions == sorted(positions)


def test_a_budget_is_never_ignored(encoder):
    with pytest.raises(ValueError, match="no n-gram weights"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, token_budget=BUDGET)(build_text(0, 0))
    with pytest.raises(ValueError, match="token_budget=-1 must be"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, token_budget=-1)
