"""Each family's real tokenizer and config, with the config shrunk and the weights random."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from tests.builders import LABELS, MINILM, SMALL, TEXTS, TINY_ENCODER, compute_logits, perturb_weights
from tests.parsing.checks import AWKWARD

ENCODERS = [
    "FacebookAI/roberta-base",
    "distilbert/distilroberta-base",
    "google-bert/bert-base-uncased",
    MINILM,
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]


@pytest.mark.parametrize("name", ENCODERS)
def test_alignment_and_round_trip(name, tmp_path):
    processor, tokenizer = GraphTreeProcessor.from_encoder_pretrained(name), AutoTokenizer.from_pretrained(name)
    plain = "The tenant paid, unwillingly, on Monday. She left the interlocutory hearing."
    assert processor(plain)["input_ids"].tolist() == tokenizer(plain)["input_ids"]

    assert processor("A cafe\u0301")["input_ids"].tolist() == tokenizer("A café")["input_ids"]

    text = "He cannot go (yet). They don't say \"well-known\"; it's $3.50!"
    encoded = processor(text)
    words = [word for sentence in processor.parse(text).sentences for word in sentence.words]
    tokens = [encoded["input_ids"][encoded["word_index"] == number].tolist() for number in range(1, len(words) + 1)]
    assert ["".join(tokenizer.decode(ids).lower().replace("##", "").split()) for ids in tokens] == [
        word.lower() for word in words
    ]
    for row, word_index in zip(*(processor(AWKWARD)[field] for field in ("input_ids", "word_index")), strict=True):
        assert not set(row[1:-1]) & (set(tokenizer.all_special_ids) - {tokenizer.unk_token_id})
        assert set(word_index[1:-1]) == set(range(1, word_index.max() + 1))

    config = AutoConfig.from_pretrained(name, hidden_size=16, num_attention_heads=2, intermediate_size=16)
    config.num_hidden_layers = 2
    if hasattr(config, "layer_types"):
        config.layer_types = config.layer_types[:2]
    AutoModel.from_config(config).save_pretrained(tmp_path / "encoder")
    tokenizer.save_pretrained(tmp_path / "encoder")
    model = perturb_weights(
        GraphTreeForSequenceClassification.from_encoder_pretrained(
            tmp_path / "encoder", LABELS, sentence_windows=False, **SMALL
        )
    )
    with torch.no_grad():
        states = model.graphtree.encoder(**tokenizer(plain, return_tensors="pt")).last_hidden_state[0]
        batch = processor([plain, TEXTS[2]], padding=True, return_tensors="pt")
        index = batch["word_index"][0]
        expected = torch.stack([states[index == number].mean(0) for number in range(1, index.max() + 1)])
        assert_close(model.graphtree.encode_words(model.graphtree.read_layout(batch))[: len(expected)], expected)

    model.save_pretrained(tmp_path / "saved")
    processor.save_pretrained(tmp_path / "saved")
    loaded = (auto.from_pretrained(tmp_path / "saved") for auto in (AutoModelForSequenceClassification, AutoTokenizer))
    assert_close(compute_logits(*loaded, [*TEXTS, text]), compute_logits(model, processor, [*TEXTS, text]))


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_unsuitable_encoders(name):
    with pytest.raises(ValueError, match="not a bidirectional text encoder"):
        GraphTreeForSequenceClassification.from_encoder_pretrained(name)
    with pytest.raises(ValueError, match="not a BERT-like encoder"):
        GraphTreeProcessor.from_encoder_pretrained(name)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attention_implementation_reaches_the_encoder(attention, build_model, checkpoint):
    loaded = AutoModelForSequenceClassification.from_pretrained(checkpoint, attn_implementation=attention)
    for model in (loaded, build_model(attn_implementation=attention)):
        assert model.graphtree.encoder.config._attn_implementation == attention


def save_tiny_encoder(model_type, directory, dtype=torch.float32, **settings):
    config = AutoConfig.for_model(model_type, **TINY_ENCODER | {"vocab_size": 30522} | settings)
    AutoModel.from_config(config, dtype=dtype).save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("model_type", "settings"), [("fnet", {}), ("layoutlm", {}), ("squeezebert", {"embedding_size": 16})]
)
def test_an_encoder_that_cannot_work_is_refused_when_built(model_type, settings, tmp_path):
    with pytest.raises(ValueError, match="cannot be the encoder"):
        GraphTreeForSequenceClassification.from_encoder_pretrained(save_tiny_encoder(model_type, tmp_path, **settings))


@pytest.mark.parametrize("dtype", ["auto", torch.bfloat16])
def test_dtype_applies_to_weights_and_not_to_rotary_buffers(dtype, tmp_path):
    directory = save_tiny_encoder("modernbert", tmp_path, torch.bfloat16, vocab_size=50368)
    model = GraphTreeForSequenceClassification.from_encoder_pretrained(directory, dtype=dtype, **SMALL)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    assert {buffer.dtype for buffer in model.buffers()} == {torch.float32}
