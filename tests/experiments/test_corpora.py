"""Each reader on a few model-written documents in its source's format."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile

import pandas as pd
import pytest

from graphtree_hf.experiments.corpora import load_public_corpus, main
from graphtree_hf.training import load_corpus


def list_examples(corpus):
    def get_labels(target):
        names = corpus.task.names
        return [name for name, flag in zip(names, target, strict=True) if flag] if target.ndim else names[target]

    return {
        name: sorted(zip(split.texts, map(get_labels, split.targets), strict=True))
        for name, split in corpus.splits.items()
    }


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def test_hyperpartisan_joins_by_id_and_keeps_test_out_of_train(tmp_path):
    first = '<article id="1" title="Vote"><p>They <a href="x">lie</a> &amp; cheat.</p><p>Act.</p></article>'
    second = '<article id="2" title="Rain">It fell.</article>'
    annotations = '<article id="2" hyperpartisan="false"/><article id="1" hyperpartisan="true"/>'
    files = {
        "articles-training": first + second,
        "articles-test": second,
        "ground-truth-training": annotations,
        "ground-truth-test": annotations,
    }
    for name, body in files.items():
        with zipfile.ZipFile(tmp_path / f"{name}-byarticle-20181122.zip", "w") as archive:
            archive.writestr(f"{name}.xml", f"<articles>{body}</articles>")
    assert list_examples(load_public_corpus("hyperpartisan", str(tmp_path))) == {
        "train": [("Vote\n\nThey lie & cheat.\n\nAct.", "hyperpartisan")],
        "test": [("Rain\n\nIt fell.", "mainstream")],
    }
    with pytest.raises(FileNotFoundError, match="has no ground-truth-training"):
        load_public_corpus("hyperpartisan", str(tmp_path / "elsewhere"))


def test_newsgroups(tmp_path, monkeypatch):
    posts = {
        "train/sci.space/1": b"Subject: orbit\n\n> caf\xe9",
        "train/rec.autos/2": b"Tyres",
        "test/sci.space/3": b"Moon",
    }
    archive = write_tar(tmp_path / "news.tar.gz", {f"20news-bydate-{name}": data for name, data in posts.items()})
    monkeypatch.setattr(
        "sklearn.datasets._twenty_newsgroups._fetch_remote", lambda remote, dirname, **_: shutil.copy(archive, dirname)
    )
    assert list_examples(load_public_corpus("20news", str(tmp_path / "home"))) == {
        "train": [("Subject: orbit\n\n> café", "sci.space"), ("Tyres", "rec.autos")],
        "test": [("Moon", "sci.space")],
    }


def test_amazon_keeps_reviews_over_2048_words(tmp_path):
    reviews = [
        {"reviewText": "a " * 2049, "overall": 5.0},
        {"reviewText": "long " * 2048, "overall": 1.0},
        {"overall": 2.0},
    ]
    (path := tmp_path / "reviews.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, reviews)).encode()))
    assert list_examples(load_public_corpus("amz", str(path))) == {"train": [("a " * 2049, "5")]}


def test_books(tmp_path):
    lines = '1\t/m/a\tOne\t\t1950\t{"/m/1": "Satire", "/m/2": "Roman \\u00e0 clef"}\t "Pigs" rule.\n'
    lines += "2\t/m/b\tTwo\t\t\t\t No genre.\n"
    path = write_tar(
        tmp_path / "books.tar.gz", {"booksummaries/README": b"", "booksummaries/booksummaries.txt": lines.encode()}
    )
    assert list_examples(load_public_corpus("book", str(path))) == {
        "train": [('"Pigs" rule.', ["Roman à clef", "Satire"])]
    }


def test_ecthr_and_essays(tmp_path):
    (cases := tmp_path / "lex_glue").mkdir()
    pd.DataFrame({"text": [["1. Born.", "2. Held."], ["3. Fined."]], "labels": [[2, 9], []]}).to_parquet(
        cases / "b.parquet"
    )
    (cases / "README.md").write_text("---\nconfigs:\n- config_name: ecthr_b\n  data_files: b.parquet\n---\n")
    assert list_examples(load_public_corpus("ecthr", str(cases))) == {
        "train": [("1. Born.\n\n2. Held.", ["Article 1 of Protocol 1", "Article 5"]), ("3. Fined.", [])]
    }
    (essays := tmp_path / "essays").mkdir()
    pd.DataFrame([{"text": "I wonder.", **dict(zip("OCEAN", "10001", strict=True))}]).to_parquet(
        essays / "train.parquet"
    )
    assert list_examples(load_public_corpus("essays", str(essays))) == {
        "train": [("I wonder.", ["neuroticism", "openness"])]
    }


def test_ecthr_2019_drops_paragraph_numbers_and_unnumbered_cases(tmp_path):
    cases = {
        "EN_train/1.json": (["4. Born in 1950. Fined.", "12.\u00a0Held."], ["6", "P1"]),
        "EN_train/2.json": (["Born in 1960."], []),
        "EN_train/._1.json": (["1. Metadata."], []),
        "EN_train_Anon/1.json": (["4. Born in DATE."], ["6"]),
        "EN_dev/3.json": (["1. Released."], []),
        "EN_test/4.json": (["1. Detained."], ["5"]),
    }
    with zipfile.ZipFile(tmp_path / "cases.zip", "w") as archive:
        for name, (text, articles) in cases.items():
            archive.writestr(name, json.dumps({"ITEMID": name, "TEXT": text, "VIOLATED_ARTICLES": articles}))
    assert list_examples(load_public_corpus("ecthr-2019", str(tmp_path / "cases.zip"))) == {
        "train": [("Born in 1950. Fined.\nHeld.", ["Article 6", "Protocol 1"])],
        "validation": [("Released.", [])],
        "test": [("Detained.", ["Article 5"])],
    }


def test_film_reviews_convert_to_json_lines_with_evidence_spans(tmp_path):
    reviews = {"train": ["NEG", "POS"], "val": ["POS"], "test": ["NEG"]}
    files = {}
    for split, labels in reviews.items():
        evidence = [[{"start_token": 3, "end_token": 5}]]
        rows = [
            {"annotation_id": f"{split}{label}.txt", "classification": label, "evidences": evidence} for label in labels
        ]
        files[f"movies/{split}.jsonl"] = "\n".join(map(json.dumps, rows)).encode()
        files |= {f"movies/docs/{split}{label}.txt": f"a {split} .\nit is {label} .".encode() for label in labels}
    archive = str(write_tar(tmp_path / "movies.tar.gz", files))
    main(["movie-rationales", archive, "--output", str(tmp_path / "data")])
    directory = tmp_path / "data" / "movie-rationales"
    assert json.loads((directory / "validation.jsonl").read_text()) == {
        "id": "valPOS",
        "text": "a val . it is POS .",
        "label": "positive",
        "evidence": [[8, 13]],
    }
    assert list_examples(load_corpus(directory)) == list_examples(load_public_corpus("movie-rationales", archive))
    with pytest.raises(SystemExit):
        main(["movie-rationales", archive, "--output", str(tmp_path / "data")])
