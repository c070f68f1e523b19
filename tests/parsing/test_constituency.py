"""Our scoring and decoding against benepar's own, and models in the layout of its published ones."""

import gzip
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from benepar import InputSentence, nkutil
from benepar.parse_chart import ChartParser
from benepar.ptb_unescape import guess_space_after
from huggingface_hub import hf_hub_download
from torch.testing import assert_close
from transformers import AutoTokenizer, BertConfig, T5Config, TokenizersBackend

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.parsing import chart, constituency
from graphtree_hf.parsing.parsers import BUNDLED_PATH
from tests.builders import MINILM, TEXTS, TINY_ENCODER
from tests.parsing.checks import AWKWARD, assert_valid, get_trees

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")

SENTENCES = [
    text.split()
    for text in (
        "The court , which sat in May , did n't hear the tenant 's appeal .",
        "Stir the butter into the flour and bake it for an hour !",
        "Yes",
        "It failed",
    )
]


def parse_with_benepar(parser):
    examples = [InputSentence(words=words, space_after=guess_space_after(words)) for words in SENTENCES]
    outputs = parser.parse(examples, return_compressed=True)
    return [[span for span in zip(o.starts, o.ends, o.labels, strict=True) if span[2]] for o in outputs]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_does_not_change_trees(processor, dtype):
    with torch.autocast("cpu", dtype):
        actual = [processor.parse(text).sentences for text in TEXTS]
    assert actual == [processor.parse(text).sentences for text in TEXTS]


def test_bundled_parser_gives_benepars_scores_and_trees(processor):
    assert BUNDLED_PATH.stat().st_size < 8_000_000
    assert {weight.dtype for weight in processor.parsers.constituency.load_tensors().values()} == {torch.float16}
    parser = constituency.load_parser(processor.parsers.constituency, "cpu")
    assert chart.parse_sentences(parser, SENTENCES) == parse_with_benepar(parser)
    scores, _ = parser(parser.pad_encoded([parser.encode(InputSentence(words=SENTENCES[0]))]))
    firsts, lasts = torch.triu_indices(*scores.shape[1:3])
    actual = chart.compute_label_scores(
        parser, chart.encode_sentences(parser, *chart.encode_word_forms(parser, SENTENCES[:1]))
    )
    assert_close(actual, scores[:, firsts, lasts, 1:], atol=1e-4, rtol=1e-4)


def export_random_model(directory, family, bundled):
    """Write a random model as benepar's exporter does. Returns benepar's own trees from it."""
    directory.mkdir()
    if family == "t5":
        config = T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0)
        shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), directory)
        (directory / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512, "extra_ids": 100}))
    else:
        config = BertConfig(**TINY_ENCODER)
        AutoTokenizer.from_pretrained(MINILM).save_pretrained(directory)
    hparams = {"use_chars_lstm": False, "use_pretrained": True, "pretrained_model": family, "d_model": 32}
    hparams = bundled["hparams"] | hparams | {"num_layers": 2, "d_ff": 32}
    config.benepar = bundled | {"char_vocab": None, "hparams": hparams}
    config.save_pretrained(directory)

    def build_inputs_with_special_tokens(tokenizer, ids):
        return [*ids, tokenizer.eos_token_id] if family == "t5" else [101, *ids, 102]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            TokenizersBackend, "build_inputs_with_special_tokens", build_inputs_with_special_tokens, raising=False
        )
        torch.manual_seed(0)
        parser = ChartParser(**config.benepar | {"hparams": nkutil.HParams(**hparams)}, pretrained_model_path=directory)
    stale = {"pretrained_model.embeddings.position_ids": torch.arange(512)[None]} if family == "bert" else {}
    torch.save(parser.state_dict() | stale, directory / "benepar_model.bin")
    return parse_with_benepar(parser)


@pytest.mark.parametrize("family", ["t5", "bert"])
def test_published_layout(family, encoder, processor, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    directory = tmp_path / "models" / "benepar_en3"
    expected = export_random_model(directory, family, processor.parsers.constituency.description["benepar"])
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    published = GraphTreeProcessor.from_encoder_pretrained(encoder, benepar_model="benepar_en3")
    assert published.parsers.constituency == constituency.pack_published_model(str(directory))
    assert chart.parse_sentences(constituency.load_parser(published.parsers.constituency, "cpu"), SENTENCES) == expected
    assert not hasattr(TokenizersBackend, "build_inputs_with_special_tokens")
    for document in published.parsers.parse(AWKWARD, 10_000):
        assert_valid(document)

    before = get_trees(published.parse(TEXTS[0]))
    published.save_pretrained(tmp_path / "saved")
    shutil.rmtree(directory)
    constituency.load_parser.cache_clear()
    assert get_trees(GraphTreeProcessor.from_pretrained(tmp_path / "saved").parse(TEXTS[0])) == before


def test_missing_model_names_the_command(encoder):
    with pytest.raises(FileNotFoundError, match=r"benepar.download\('benepar_xx9'\)"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, benepar_model="benepar_xx9")


def test_recipe_trains_a_parser_that_the_processor_loads(encoder, tmp_path, monkeypatch):

    treebank = "(TOP (S (NP (DT The) (NN court)) (VP (VBD heard) (NP (DT the) (NN appeal))) (. .)))\n" * 4
    for split in ("train", "validation", "test"):
        (tmp_path / f"{split}.ptb.gz").write_bytes(gzip.compress(treebank.encode()))
    monkeypatch.setattr("sys.argv", ["train_parser.py", str(tmp_path), str(tmp_path / "out"), "--epochs", "80"])
    recipe = runpy.run_path(Path(__file__).parents[2] / "recipes" / "train_parser.py")
    recipe["HPARAMS"].update(d_model=64, num_layers=1, num_heads=2, d_ff=64)
    recipe["main"]()
    torch.set_flush_denormal(False)
    assert json.loads((tmp_path / "out" / "results.json").read_text())["test"]["labelled_f1"] == 100
    trained = GraphTreeProcessor.from_encoder_pretrained(
        encoder, benepar_model=tmp_path / "out" / "benepar.safetensors"
    )
    assert trained.parse("The court heard the appeal.").sentences[0].phrases == [(0, 6), (0, 2), (2, 5), (3, 5)]
