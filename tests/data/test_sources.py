"""Directories, archives, Arrow data and the Hub."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import datasets
import pytest

from graphtree_hf.data.corpus import load_corpus
from graphtree_hf.data.documents import read_documents
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.labels import Task
from graphtree_hf.data.options import ReadOptions
from graphtree_hf.problem_types import MULTI_LABEL
from tests.data.builders import create_zip, write_file


def test_hub_data_set(monkeypatch):
    features = datasets.Features(
        {
            "text": datasets.List(datasets.Value("string")),
            "labels": datasets.List(datasets.ClassLabel(names=["x", "y"])),
        }
    )
    rows = datasets.Dataset.from_dict({"text": [["One.", "Two."], ["Three."]], "labels": [[1], [0, 1]]}, features)
    monkeypatch.setattr(datasets, "load_dataset", lambda *names: {("team/cases", "a"): {"train": rows}}[names])
    corpus = load_corpus("team/cases", ReadOptions(config_name="a"))
    assert corpus.task == Task(MULTI_LABEL, ["x", "y"]) and corpus.splits["train"].texts == ["One.\n\nTwo.", "Three."]
    assert corpus.splits["train"].targets.tolist() == [[0, 1], [1, 1]]


FEATURES = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pay", "fix"])})
CLASS_FILES = {
    "train/law/a.txt": "\ufeffFirst.",
    "train/law/Thumbs.db": b"\xff",
    "train/test cases/cv000.29416": "Second.",
    "train/.DS_Store": b"\xff",
    "test/law/c.txt": "id\ttext\n1\tThird.",
}


def create_dataset(texts, labels):
    return datasets.Dataset.from_dict({"text": texts, "label": labels}, FEATURES)


def get_labelled_texts(corpus):
    return {
        name: [(text, corpus.task.names[target]) for text, target in zip(split.texts, split.targets, strict=True)]
        for name, split in corpus.splits.items()
    }


def test_class_directories_on_disk_and_in_an_archive(tmp_path):
    expected = {"train": [("First.", "law"), ("Second.", "test cases")], "test": [("id\ttext\n1\tThird.", "law")]}
    for name, content in CLASS_FILES.items():
        write_file(tmp_path / "classes", name, content)
    members = {f"classes/{name}": content for name, content in CLASS_FILES.items()} | {"__MACOSX/._classes": b"\xff"}
    for source in (tmp_path / "classes", write_file(tmp_path, "classes.zip", create_zip(members))):
        assert get_labelled_texts(load_corpus(source)) == expected
    assert get_labelled_texts(load_corpus(tmp_path / "classes" / "train")) == {"train": expected["train"]}

    write_file(tmp_path / "classes", "train/law/d.rtf", "{\\rtf1 Markup}")
    with pytest.raises(DataError, match=r"d\.rtf has an unsupported file type"):
        load_corpus(tmp_path / "classes")


def test_tables_named_for_their_splits(tmp_path):
    for name in ("train-1.csv", "train-2.csv", "Dev.csv", "test.csv"):
        write_file(tmp_path / "data", name, f"text,label\nA {name},x\nB {name},y\n")
    write_file(tmp_path, "README.md", "About.")
    for source in (tmp_path, tmp_path / "data"):
        sizes = {name: len(split) for name, split in load_corpus(source).splits.items()}
        assert sizes == {"train": 4, "validation": 2, "test": 2}


def test_class_label_columns_give_names_and_mark_unlabelled_rows(tmp_path):
    create_dataset(["A", "B", "C"], [0, 1, -1]).to_parquet(tmp_path / "train.parquet")
    create_dataset(["D", "E"], [-1, -1]).to_parquet(tmp_path / "test.parquet")
    corpus = load_corpus(tmp_path)
    assert get_labelled_texts(corpus) == {"train": [("A", "pay"), ("B", "fix")]}
    assert corpus.skipped_counts == {"train": 1}


def test_save_to_disk_is_read_without_writing_any_file(tmp_path, monkeypatch):
    splits = {"train": create_dataset(["A", "B"], [0, 1]), "test": create_dataset(["C"], [1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "Cached by map."})
    splits["train"].save_to_disk(tmp_path / "single", num_shards=2)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    paths_before = sorted(tmp_path.rglob("*"))
    train = [("A", "pay"), ("B", "fix")]
    assert get_labelled_texts(load_corpus(tmp_path / "saved")) == {"train": train, "test": [("C", "fix")]}
    assert get_labelled_texts(load_corpus(tmp_path / "single")) == {"train": train}
    assert [text for _, text in read_documents([tmp_path / "saved"])] == ["C", "A", "B"]
    assert sorted(tmp_path.rglob("*")) == paths_before


class ScriptHub(BaseHTTPRequestHandler):
    """A Hub on which team/scripted has a loading script, and no other repository exists."""

    def do_GET(self):
        exists = "/team/scripted/" in self.path
        self.send_response(200 if exists else 404)
        headers = {"ETag": '"0"', "X-Repo-Commit": "0" * 40} if exists else {"X-Error-Code": "RepoNotFound"}
        for name, value in (headers | {"Content-Length": "1"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"\n")

    do_HEAD = do_GET


@pytest.mark.parametrize(
    ("hub_id", "message"), [("team/scripted", "is defined by a loading script"), ("team/absent", "is no local path")]
)
def test_a_hub_data_set_that_cannot_be_loaded_gives_one_line(tmp_path, monkeypatch, hub_id, message):
    with HTTPServer(("127.0.0.1", 0), ScriptHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        try:
            with pytest.raises(DataError, match=f"^{hub_id} {message}[^\n]*$"):
                load_corpus(hub_id)
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["data/absent.txt", "data/absent.csv.gz", "data/absent.pdf", "data/absent.zip"])
def test_a_missing_file_is_not_looked_up_on_the_hub(name, monkeypatch):
    monkeypatch.delattr(datasets, "load_dataset")
    with pytest.raises(DataError, match="does not exist"):
        read_documents([name])
