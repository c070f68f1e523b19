"""Which documents are trained on, held out and scored."""

import numpy as np
import pytest

from graphtree_hf.data.corpus import Corpus, load_corpus, load_split
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.labels import Task
from graphtree_hf.data.splits import Split
from graphtree_hf.problem_types import SINGLE_LABEL
from tests.data.builders import write_file, write_labels


@pytest.mark.parametrize("seed", range(5))
def test_validation_is_stratified_and_shares_no_text_with_train(seed):
    targets = np.array([0] * 1 + [1] * 200 + [2] * 50 + [1] * 30)
    texts = [f"Text {index}" for index in range(251)] + [f"text  {index}" for index in range(1, 31)]
    corpus = Corpus(
        "", Task(SINGLE_LABEL, list("abc")), {"train": Split(list(range(281)), texts, targets)}
    ).hold_out_validation(seed)
    train, validation = corpus.splits["train"], corpus.splits["validation"]
    assert sorted(train.ids + validation.ids) == list(range(281)) and not corpus.remove_overlaps().excluded_counts
    assert 0 in train.targets and (validation.targets == 2).sum() == 5


def test_multi_label_folds_spread_a_rare_label():
    targets = np.zeros((100, 2))
    targets[:, 0], targets[:10, 1] = 1, 1
    folds = Split(list(range(100)), [str(index) for index in range(100)], targets).assign_folds(10, seed=0)
    assert sorted(folds[:10]) == list(range(10)) and set(np.bincount(folds)) == {10}


def test_regression_folds_span_the_range_of_targets():
    split = Split(list(range(50)), [str(index) for index in range(50)], np.arange(50, dtype=np.float32))
    assert (np.sort(split.assign_folds(5, seed=0).reshape(10, 5)) == np.arange(5)).all()


@pytest.mark.parametrize("size", [4, 5, 8])
def test_a_tiny_corpus_gets_a_validation_split(tmp_path, size):
    splits = load_corpus(write_labels(tmp_path, "train", list("ab" * 4)[:size])).hold_out_validation().splits
    assert 1 <= len(splits["validation"]) <= 2 and set(splits["train"].targets) == {0, 1}


@pytest.fixture
def overlapping_directory(tmp_path):
    write_file(tmp_path, "train.csv", "text,label\nA,x\nB b,y\nC,x\nD,y\n")
    write_file(tmp_path, "validation.csv", "text,label\nA,x\nE,x\nF,y\n")
    write_file(tmp_path, "test.csv", "text,label\nb  B,y\nE,x\nG,y\n")
    return tmp_path


def get_texts(corpus):
    return {name: split.texts for name, split in corpus.splits.items()}


def test_held_out_splits_lose_the_texts_of_train(overlapping_directory):
    corpus = load_corpus(overlapping_directory)
    assert get_texts(corpus) == {"train": ["A", "B b", "C", "D"], "validation": ["F"], "test": ["E", "G"]}
    assert corpus.excluded_counts == {"validation": 2, "test": 1}
    assert load_split(overlapping_directory, corpus.task).texts == ["E", "G"]


def test_a_published_test_split_can_stay_whole(overlapping_directory):
    corpus = load_corpus(overlapping_directory, keep_overlaps_in="test")
    assert get_texts(corpus) == {"train": ["C", "D"], "validation": ["A", "F"], "test": ["b  B", "E", "G"]}
    assert corpus.excluded_counts == {"train": 2, "validation": 1}


def test_a_copy_of_train_is_not_scored(tmp_path):
    for name in ("train.csv", "test.csv"):
        write_file(tmp_path, name, "text,label\nA,x\nB,y\n")
    corpus = load_corpus(tmp_path)
    assert list(corpus.splits) == ["train"] and corpus.excluded_counts == {"test": 2}
    with pytest.raises(DataError, match="also in its train split"):
        load_split(tmp_path, corpus.task)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("text,label\nA,0\nB,1\n", "text\nC\nD\n"),
        ("text,label\nA,0\nB,1\n", "text,label\nC,-1\nD,-1.0\n"),
        ("text,label\nA,0.5\nB,1\n", "text,label\nC,\nD, \n"),
        ("text,labels\nA,['x']\nB,['y']\n", "text,labels\nC,\nD,[]\n"),
        ("text,x,y\nA,0,1\nB,1,1\n", "text,x,y\nC,,\nD,,\n"),
        ("text,x,y\nA,0,1\nB,1,1\n", "text,x,y\nC,-1,-1\n"),
        ("text,x,y\nA,0,1\nB,1,1\n", "id,text\n1,C\n"),
    ],
)
def test_a_test_split_without_labels_is_not_scored(tmp_path, caplog, train, test):
    write_file(tmp_path, "train.csv", train)
    write_file(tmp_path, "test.csv", test)
    corpus = load_corpus(tmp_path)
    assert list(corpus.splits) == ["train"] and "it is not scored" in caplog.text
    with pytest.raises(DataError, match=r"test\.csv.* has no (labels|column)"):
        load_split(tmp_path, corpus.task)


def test_minus_one_is_scored_where_it_is_a_class(tmp_path):
    write_labels(tmp_path, "train", [-1, 1])
    write_labels(tmp_path, "test", [-1])
    assert load_corpus(tmp_path).splits["test"].targets.tolist() == [0]


def test_blank_texts_are_left_out_and_counted(tmp_path, caplog):
    write_file(tmp_path, "train.csv", "text,label\nA,x\n ,z\nB,y\n")
    write_file(tmp_path, "test.csv", "text,label\n,x\n,y\nC,y\n")
    corpus = load_corpus(tmp_path)
    assert get_texts(corpus) == {"train": ["A", "B"], "test": ["C"]} and corpus.task.names == ["x", "y"]
    assert corpus.skipped_counts == {"train": 1, "test": 2} and "train.csv, row 3" in caplog.text
    assert load_split(tmp_path, corpus.task).texts == ["C"]


def test_the_train_split_of_a_directory_is_scored_only_on_request(tmp_path):
    path, task = write_labels(tmp_path, "train", ["x", "y"]), Task(SINGLE_LABEL, ["x", "y"])
    with pytest.raises(DataError, match=r"no test or validation split.*--split train"):
        load_split(tmp_path, task)
    assert len(load_split(tmp_path, task, split="train")) == len(load_split(path, task)) == 2


def test_validation_is_the_same_for_training_and_for_scoring(tmp_path):
    tables = {"train": "A,x\nB,y", "validation": "A,x\nC,y\nD,x", "test": "D,x\nE,y"}
    for name, rows in tables.items():
        write_file(tmp_path, f"{name}.csv", f"text,label\n{rows}\n")
    corpus = load_corpus(tmp_path)
    assert load_split(tmp_path, corpus.task, split="validation").texts == corpus.splits["validation"].texts == ["C"]


def test_a_text_of_invisible_characters_is_blank(tmp_path):
    corpus = load_corpus(write_file(tmp_path, "a.csv", "text,label\nA,x\n\u200b,x\nB,y\n"))
    assert corpus.splits["train"].texts == ["A", "B"] and corpus.skipped_counts == {"train": 1}
