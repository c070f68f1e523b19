import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import spacy
from spacy.training import Example

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.parsing import dependency
from graphtree_hf.parsing.parsers import Parsers
from tests.builders import TEXTS, compute_logits
from tests.parsing.checks import AWKWARD, assert_valid, get_trees


@pytest.fixture(scope="module")
def german_pipeline(tmp_path_factory):
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("de")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    gold = {"heads": [1, 2, 2, 2], "deps": ["nk", "sb", "ROOT", "punct"]}
    example = Example.from_dict(nlp.make_doc("Der Hund schläft."), gold)
    optimizer = nlp.initialize(lambda: [example])
    for _ in range(20):
        nlp.update([example], sgd=optimizer)
    nlp.to_disk(directory := tmp_path_factory.mktemp("german_pipeline"))
    return directory


def test_another_language_with_dependency_trees_alone(encoder, german_pipeline, build_model, tmp_path):
    GraphTreeProcessor.from_encoder_pretrained(encoder, german_pipeline, benepar_model=None).save_pretrained(tmp_path)
    processor = GraphTreeProcessor.from_pretrained(tmp_path)
    assert processor.parse("Der Hund schläft.").sentences[0].heads == [1, 2, 2, 2]
    for document in processor.parsers.parse(AWKWARD, 10_000):
        assert_valid(document, phrases=False)
    assert (
        compute_logits(build_model(use_constituency_tree=False), processor, ["Der Hund schläft.", ""]).isfinite().all()
    )
    with pytest.raises(ValueError, match="no constituency trees"):
        compute_logits(build_model(), processor)


def test_english_phrases_beside_another_language(encoder, german_pipeline, processor):
    with pytest.raises(ValueError, match=r"language 'en' and the spaCy pipeline for 'de'.*benepar_model=None"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, german_pipeline)
    with pytest.raises(ValueError, match="the Doc for 'de'"):
        processor.parse(spacy.load(german_pipeline)("Der Hund schläft."))


def test_package_directory_and_loaded_pipeline_agree(encoder, processor):
    directory = spacy.util.get_package_path("en_core_web_sm")
    assert GraphTreeProcessor.from_encoder_pretrained(encoder, Path(directory)).parsers == processor.parsers
    loaded = GraphTreeProcessor.from_encoder_pretrained(encoder, nlp := spacy.load("en_core_web_sm"))
    assert get_trees(loaded.parse(TEXTS[0])) == get_trees(processor.parse(TEXTS[0]))
    assert [head for each in processor.parse(TEXTS[0]).sentences for head in each.heads] == [
        token.head.i - token.sent.start for token in nlp(TEXTS[0])
    ]


def test_unusable_pipelines(encoder):
    with pytest.raises(OSError, match="python -m spacy download xx_core_news_sm"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, "xx_core_news_sm")
    with pytest.raises(ValueError, match="no dependency parser"):
        GraphTreeProcessor.from_encoder_pretrained(encoder, spacy.blank("en"))


def test_parsed_text_is_not_saved():
    nlp = spacy.load("en_core_web_sm")
    unused = Parsers.from_models(nlp, None).dependency
    nlp("Patient Zorblax was seen by Dr. Quuxington.")
    used = Parsers.from_models(nlp, None).dependency
    assert b"Zorblax" not in used.data and b"quuxington" not in used.data.lower()
    assert used == unused


def test_vocabulary_is_bounded_across_threads(processor, monkeypatch):
    texts = [f"Mr. Zq{index}x saw {index}77 wug{index}s. They left." for index in range(24)]
    nlp = dependency.load_pipeline(processor.parsers.dependency)
    string_count = len(nlp.vocab.strings)
    monkeypatch.setattr(dependency, "MAX_CACHED_LEXEMES", 0)
    with ThreadPoolExecutor(4) as threads:
        actual = list(threads.map(processor.parse, texts))
    assert len(nlp.vocab.strings) == string_count and "Zq7x" not in nlp.vocab.strings
    monkeypatch.undo()
    assert actual == [processor.parse(text) for text in texts]


def test_download_arguments_reach_the_hub(german_pipeline, tmp_path):
    """Only the given cache has the repository, and the encoder's revision does not exist in it."""
    repository, commit = tmp_path / "models--team--german", "0" * 40
    shutil.copytree(german_pipeline, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    hub = {"cache_dir": tmp_path, "local_files_only": True, "revision": "encoder-v2", "subfolder": "encoder"}
    assert Parsers.from_models("team/german", None, **hub) == Parsers.from_models(german_pipeline, None)
