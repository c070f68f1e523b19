"""Convert a public corpus from its source's format to OUTPUT/NAME/SPLIT.jsonl, which the experiments read."""

import argparse
import gzip
import json
import re
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import datasets
import numpy as np
from sklearn.datasets import fetch_20newsgroups

from ..atomic_files import write_atomically
from ..data.corpus import Corpus
from ..data.labels import Task
from ..data.splits import Split
from ..problem_types import MULTI_LABEL, SINGLE_LABEL

Row = dict[str, Any]
"""`id`, `text`, and `label` or a list of `labels`."""
RowsBySplit = dict[str, list[Row]]

MIN_AMAZON_WORD_COUNT = 2049
ECTHR_ARTICLES = [f"Article {number}" for number in (2, 3, 5, 6, 8, 9, 10, 11, 14)] + ["Article 1 of Protocol 1"]
ECTHR_2019_SPLITS = {"EN_train": "train", "EN_dev": "validation", "EN_test": "test"}
PARAGRAPH_NUMBER = re.compile(r"^\s*\d+\.\s+")
TRAITS = {"O": "openness", "C": "conscientiousness", "E": "extraversion", "A": "agreeableness", "N": "neuroticism"}
SENTIMENTS = {"NEG": "negative", "POS": "positive"}


def _read_articles(directory: str, pattern: str) -> Iterable[ElementTree.Element]:
    if (path := min(Path(directory).glob(pattern), default=None)) is None:
        raise FileNotFoundError(f"{directory} has no {pattern}. docs/experiments.md says where to download it.")
    if path.suffix != ".zip":
        return ElementTree.parse(path).iter("article")
    with zipfile.ZipFile(path) as archive:
        content = archive.read(next(name for name in archive.namelist() if name.endswith(".xml")))
    return ElementTree.fromstring(content).iter("article")


def _extract_article_text(article: ElementTree.Element) -> str:
    for paragraph in article.iter("p"):
        paragraph.tail = "\n\n" + (paragraph.tail or "")
    return f"{article.get('title', '')}\n\n{''.join(article.itertext())}".strip()


def read_hyperpartisan(source: str) -> RowsBySplit:
    """Read SemEval 2019 task 4, by article, from a directory with its four XML files, zipped or not."""
    splits = {}
    for split, part in (("train", "training"), ("test", "test")):
        labels = {
            each.get("id"): "hyperpartisan" if each.get("hyperpartisan") == "true" else "mainstream"
            for each in _read_articles(source, f"ground-truth-{part}-byarticle-*")
        }
        splits[split] = [
            {"id": f"{split}-{each.get('id')}", "text": _extract_article_text(each), "label": labels[each.get("id")]}
            for each in _read_articles(source, f"articles-{part}-byarticle-*")
        ]
    return splits


def read_newsgroups(source: str) -> RowsBySplit:
    """Read the "bydate" split with headers and quotes. `source` is scikit-learn's download directory."""
    splits = {}
    for split in ("train", "test"):
        posts = fetch_20newsgroups(data_home=source, subset=split)
        splits[split] = [
            {"id": f"{split}-{index}", "text": text, "label": posts.target_names[target]}
            for index, (text, target) in enumerate(zip(posts.data, posts.target, strict=True))
        ]
    return splits


def read_amazon_reviews(source: str) -> RowsBySplit:
    """Read the reviews of over 2,048 words in reviews_Books_5.json.gz, labelled with their stars."""
    rows = []
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        for line_number, line in enumerate(lines, 1):
            review = json.loads(line) if len(line) > 2 * MIN_AMAZON_WORD_COUNT else {}
            if len(review.get("reviewText", "").split()) >= MIN_AMAZON_WORD_COUNT:
                rows.append({"id": line_number, "text": review["reviewText"], "label": str(int(review["overall"]))})
    return {"train": rows}


def _read_tar_files(source: str) -> dict[str, str]:
    """Return the text of each file of an archive, by its path below the top directory."""
    with tarfile.open(source) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        return {
            name.removeprefix("./").partition("/")[2]: file.read().decode()
            for name, file in files
            if file and not Path(name).name.startswith(".")
        }


def read_book_summaries(source: str) -> RowsBySplit:
    """Read the summaries that have genres from booksummaries.tar.gz, the CMU Book Summary corpus."""
    lines = _read_tar_files(source)["booksummaries.txt"].split("\n")
    books = [line.split("\t", 6) for line in lines if line.strip()]
    rows = [
        {"id": book_id, "text": summary.strip(), "labels": list(json.loads(genres).values())}
        for book_id, *_, genres, summary in books
        if genres
    ]
    return {"train": rows}


def read_movie_rationales(source: str) -> RowsBySplit:
    """Read the film reviews in ERASER's movies.tar.gz. `evidence` holds the character spans that people marked."""
    files = _read_tar_files(source)

    def build_row(annotation: dict[str, Any]) -> Row:
        words = files[f"docs/{annotation['annotation_id']}"].split()
        starts = [0, *accumulate(len(word) + 1 for word in words)]
        evidence = [each for group in annotation["evidences"] for each in group]
        return {
            "id": annotation["annotation_id"].removesuffix(".txt"),
            "text": " ".join(words),
            "label": SENTIMENTS[annotation["classification"]],
            "evidence": sorted([starts[each["start_token"]], starts[each["end_token"]] - 1] for each in evidence),
        }

    return {
        split: [build_row(json.loads(line)) for line in files[f"{stem}.jsonl"].split("\n") if line.strip()]
        for split, stem in {"train": "train", "validation": "val", "test": "test"}.items()
    }


def _read_hub_dataset(source: str, config_name: str | None, convert_row: Callable[[Row], Row]) -> RowsBySplit:
    return {
        name: [{"id": f"{name}-{index}"} | convert_row(row) for index, row in enumerate(split)]
        for name, split in datasets.load_dataset(source, config_name).items()
    }


def read_ecthr(source: str) -> RowsBySplit:
    """Read LexGLUE's ECtHR task B, the allegedly violated articles, from coastalcph/lex_glue or a copy."""
    return _read_hub_dataset(
        source,
        "ecthr_b",
        lambda row: {"text": "\n\n".join(row["text"]), "labels": [ECTHR_ARTICLES[index] for index in row["labels"]]},
    )


def read_ecthr_2019(source: str) -> RowsBySplit:
    """Read the violated articles from ECHR_Dataset.zip, the release of Chalkidis, Androutsopoulos and Aletras.

    A case without numbered paragraphs almost never has a label and is rare in test. Such cases are left out and the
    numbers removed, or a model would learn the numbering.
    """
    splits: RowsBySplit = {split: [] for split in ECTHR_2019_SPLITS.values()}
    with zipfile.ZipFile(source) as archive:
        for path in sorted(map(PurePosixPath, archive.namelist())):
            if path.parent.name not in ECTHR_2019_SPLITS or not path.match("[!.]*.json"):
                continue
            case = json.loads(archive.read(str(path)))
            if any(map(PARAGRAPH_NUMBER.match, case["TEXT"])):
                text = "\n".join(PARAGRAPH_NUMBER.sub("", paragraph) for paragraph in case["TEXT"])
                labels = [
                    f"Protocol {article[1:]}" if article.startswith("P") else f"Article {article}"
                    for article in case["VIOLATED_ARTICLES"]
                ]
                splits[ECTHR_2019_SPLITS[path.parent.name]].append(
                    {"id": case["ITEMID"], "text": text, "labels": labels}
                )
    return splits


def read_essays(source: str) -> RowsBySplit:
    """Read the essays with five personality traits from jingjietan/essays-big5 or a copy."""
    return _read_hub_dataset(
        source, None, lambda row: {"text": row["text"], "labels": [TRAITS[key] for key in TRAITS if int(row[key])]}
    )


READERS = {
    "hyperpartisan": read_hyperpartisan,
    "20news": read_newsgroups,
    "amz": read_amazon_reviews,
    "book": read_book_summaries,
    "ecthr": read_ecthr,
    "ecthr-2019": read_ecthr_2019,
    "essays": read_essays,
    "movie-rationales": read_movie_rationales,
}


def load_public_corpus(name: str, source: str) -> Corpus:
    """Load the corpus `name` from its source, without converting it to files."""
    splits = READERS[name](source)
    is_multi_label = "labels" in splits["train"][0]
    names = sorted(
        {label for rows in splits.values() for row in rows for label in row.get("labels", [row.get("label")])}
    )

    def build_split(rows: list[Row]) -> Split:
        targets = [
            np.isin(names, row["labels"]).astype(np.float32) if is_multi_label else names.index(row["label"])
            for row in rows
        ]
        return Split([row["id"] for row in rows], [row["text"] for row in rows], np.array(targets))

    task = Task(MULTI_LABEL if is_multi_label else SINGLE_LABEL, names)
    corpus = Corpus(name, task, {split: build_split(rows) for split, rows in splits.items()})
    return corpus.remove_overlaps(keep_overlaps_in="test")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m graphtree_hf.experiments.corpora", description=__doc__)
    parser.add_argument("name", choices=list(READERS), metavar="NAME", help=", ".join(READERS))
    parser.add_argument("source", metavar="SOURCE", help="the download, directory or Hub id in docs/experiments.md")
    parser.add_argument("--output", type=Path, default=Path("data"), help="default: data")
    args = parser.parse_args(argv)
    directory = args.output / args.name
    if any(directory.glob("[!.]*")):
        parser.error(f"{directory} is not empty. Delete it, or pass another --output.")
    for split, rows in READERS[args.name](args.source).items():
        directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(directory / f"{split}.jsonl") as path, path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        print(f"{directory / split}.jsonl: {len(rows):,} documents")


if __name__ == "__main__":
    main(sys.argv[1:])
