import json
import os
from html.parser import HTMLParser

import pytest

from graphtree_hf import explain
from graphtree_hf.explain import page as page_module
from tests.builders import TEXTS
from tests.explain.conftest import add_token_budget

MARKUP = (
    'It ran </script><script>alert(1)</script> & <img src=x onerror="a()">. \x1b[2J\x07 \u202eThen {{ 7*7 }} it ended.'
)


class Page(HTMLParser):
    """The start tags of a page, and the text of each element as `(tag, attributes, text)`."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.open_elements = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])
        if tag != "meta":
            self.open_elements.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self.open_elements.pop()[0] == tag

    def handle_data(self, data):
        for element in self.open_elements:
            element[2] += data

    def find_all(self, tag):
        return [(attributes, text) for name, attributes, text in self.elements if name == tag]


def test_quotations_link_to_their_sentences_and_mark_their_phrases(build_calibrated_model, processor, monkeypatch):
    monkeypatch.setattr(page_module, "BLOCK_CHARACTERS", 20)
    model, text = build_calibrated_model(), "\n  " + " ".join(TEXTS) + "\n"
    explanation = explain(model, add_token_budget(processor, model), text)
    page = Page(explanation.to_html())
    labels = sorted(explanation.scores, key=explanation.scores.get, reverse=True)
    expected = [
        each for label in labels for against in (False, True) for each in explanation.find_quotations(label, 5, against)
    ]
    sentence_texts = {f"#{attributes['id']}": text for attributes, text in page.find_all("span") if "id" in attributes}
    linked_texts = [sentence_texts[attributes["href"]] for attributes, _ in page.find_all("a")[:-1]]
    assert (
        [text for _, text in page.find_all("blockquote")] == linked_texts == [each.sentence.text for each in expected]
    )
    assert sorted(text for _, text in page.find_all("mark")) == sorted(
        p.text for each in expected for p in each.phrases
    )
    assert page.find_all("main")[0][1] == text and "skipped by the token budget" in page.find_all("p")[1][1]


def test_regression(build_model, processor):
    explanation = explain(build_model(["price"]), processor, TEXTS[0])
    assert str(explanation).startswith("price: ") and all(
        each.text[:20] in str(explanation) for each in explanation.sentences
    )
    assert "Lowers it" in explanation.to_html()


def test_text_stays_text(build_model, processor):
    labels = ["<b>law</script>", "food\x1b[0m"]
    explanation = explain(build_model(labels), processor, MARKUP)
    page = Page(explanation.to_html())
    (_, overview), _, _ = page.find_all("script")
    assert page.find_all("main")[0][1] == MARKUP and not page.find_all("img")
    assert {text for _, text in page.find_all("b")} == set(labels) == set(json.loads(overview)["labels"])
    assert all("src" not in attributes and attributes.get("href", "#")[0] == "#" for _, attributes, _ in page.elements)
    [(tag, attributes, _)] = Page(explanation._repr_html_()).elements
    assert (tag, attributes["srcdoc"]) == ("iframe", explanation.to_html())
    explanation.table.margins[:] = 1
    assert "\\x1b[2J" in str(explanation) and str(explanation).replace("\n", "").isprintable()


def test_save_html_is_atomic(model, processor, tmp_path, monkeypatch):
    explanation, path = explain(model, processor, TEXTS[0] + " \ud800"), tmp_path / "page.html"
    explanation.save_html(path)
    assert path.read_text("utf-8") == explanation.to_html()

    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        explain(model, processor, TEXTS[1]).save_html(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text("utf-8") == explanation.to_html()
