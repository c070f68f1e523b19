"""From label cells to a task and its targets."""

import json

import pytest

from graphtree_hf.data.corpus import load_corpus, load_split
from graphtree_hf.data.errors import DataError
from graphtree_hf.data.labels import Task
from graphtree_hf.data.options import ReadOptions
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from tests.data.builders import get_short_id, write_file, write_labels


@pytest.mark.parametrize(
    ("table", "options", "task", "targets"),
    [
        ("label\n10\n9\n10.0", {}, Task(SINGLE_LABEL, ["9", "10"]), [1, 0, 1]),
        ("label\né\ne\u0301\nx", {}, Task(SINGLE_LABEL, ["x", "é"]), [1, 1, 0]),
        ("label\n1\n2.5\n-3", {}, Task(REGRESSION, ["label"]), [1, 2.5, -3]),
        ('labels\n"[""a"", ""b""]"\n[]\n[\'b\' \'a\']', {}, Task(MULTI_LABEL, ["a", "b"]), [[1, 1], [0, 0], [1, 1]]),
        ("labels\na; b\n \nb", {"label_separator": ";"}, Task(MULTI_LABEL, ["a", "b"]), [[1, 1], [0, 0], [0, 1]]),
        ('labels\n"[1, 0]"\n"[0, 0]"\n"[1.0, 1.0]"', {}, Task(MULTI_LABEL, ["0", "1"]), [[1, 0], [0, 0], [1, 1]]),
        ('label\n"x\ny\n"x', {"quotes": "text"}, Task(SINGLE_LABEL, ['"x', "y"]), [0, 1, 0]),
        ("b,a\n1,0\nFALSE,TRUE\n1.0,1", {}, Task(MULTI_LABEL, ["b", "a"]), [[1, 0], [0, 1], [1, 1]]),
        ('labels\n"(1, 0)"\n"(0, 0)"\n"(1, 1)"', {}, Task(MULTI_LABEL, ["0", "1"]), [[1, 0], [0, 0], [1, 1]]),
        ("labels\n[1. 0.]\n[0 0]\n[0 1]", {}, Task(MULTI_LABEL, ["0", "1"]), [[1, 0], [0, 0], [0, 1]]),
        ("labels\n\"{'b', 'a'}\"\nset()\n\"('b',)\"", {}, Task(MULTI_LABEL, ["a", "b"]), [[1, 1], [0, 0], [0, 1]]),
        ("labels\n['1.1']\n['1.10']\n[]", {}, Task(MULTI_LABEL, ["1.1", "1.10"]), [[1, 0], [0, 1], [0, 0]]),
        ("label\n5%\n10%\n5%", {}, Task(SINGLE_LABEL, ["10%", "5%"]), [1, 0, 1]),
        (
            'label\n"Law, civil"\n"Law, tax"\n(none)',
            {},
            Task(SINGLE_LABEL, ["(none)", "Law, civil", "Law, tax"]),
            [1, 2, 0],
        ),
        ("stars,x\n5,0\n1,0\n5,0", {"label_columns": ["Stars"]}, Task(SINGLE_LABEL, ["1", "5"]), [1, 0, 1]),
    ],
)
def test_task_is_inferred_from_the_labels(tmp_path, table, options, task, targets):
    lines = [f"{text},{line}" for text, line in zip(("text", "A", "B", "C"), table.split("\n"), strict=True)]
    corpus = load_corpus(write_file(tmp_path, "rows.csv", "\n".join(lines)), ReadOptions(**options))
    assert (corpus.task, corpus.splits["train"].targets.tolist()) == (task, targets)


def test_a_label_that_train_lacks(tmp_path):
    write_file(tmp_path, "train.csv", "text,label\nA,x\nB,y\n")
    write_file(tmp_path, "test.jsonl", json.dumps({"text": "C", "label": "z"}))
    with pytest.raises(DataError, match=r'test.jsonl, row 1: unknown label "z".*--allow-unseen-labels'):
        load_corpus(tmp_path)
    assert load_corpus(tmp_path, allow_unseen_labels=True).task.names == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1.5%", "2%"], '"1.5%" could be a number or a label name'),
        (["1,200.50", "980.25"], '"1,200.50" could be a number'),
        (["1.200,50 €", "3 €"], "could be a number"),
        (["$12.50", "($3.00)"], "could be a number"),
        (["12.5 kg", "3 kg"], "could be a number"),
        ([f"{percent}%" for percent in range(30)], "could be a number"),
        (["1.1", "1.2", "1.10"], '"1.10" and "1.1" are one number but two label names'),
        ([[0.9, 0.1], [0.2, 0.8]], "list of fractions"),
        (["[0.9, 0.1]", "(0.2, 0.8)"], "list of fractions"),
        ([[1, -1, 1], [-1, -1, 1]], "repeats a label"),
        (["0,1,1", "1,0,0"], '--label-separator ","'),
        (["0 1 1", "1 0 0"], '--label-separator " "'),
        (["a;b", "a;c"], '--label-separator ";"'),
        (["{'a': 1}", "{'a': 0}"], "is not a label"),
        (["1e99", "0.5"], "is not a number"),
    ],
    ids=get_short_id,
)
def test_ambiguous_labels_are_refused(tmp_path, labels, message):
    with pytest.raises(DataError, match=rf"train.jsonl, row \d.*{message}"):
        load_corpus(write_labels(tmp_path, "train", labels))


def test_the_task_argument_keeps_numeric_codes_apart(tmp_path):
    path = write_labels(tmp_path, "train", ["1.1", "1.10", "1.5%"])
    assert load_corpus(path, task="single-label").task.names == ["1.1", "1.10", "1.5%"]


def test_label_lists_have_one_interpretation_in_all_splits(tmp_path):
    write_labels(tmp_path, "train", [[0, 1], [2], [1]])
    write_labels(tmp_path, "test", [[0, 1], [1, 0]])
    corpus = load_corpus(tmp_path)
    assert corpus.splits["test"].targets.tolist() == [[1, 1, 0]] * 2
    assert load_split(tmp_path, corpus.task).targets.tolist() == [[1, 1, 0]] * 2

    write_labels(tmp_path, "train", [[0, 1], [1, 1], [0, 0]])
    corpus = load_corpus(tmp_path)
    assert corpus.splits["test"].targets.tolist() == [[0, 1], [1, 0]]
    assert load_split(tmp_path, corpus.task).targets.tolist() == [[0, 1], [1, 0]]

    with pytest.raises(DataError, match="could be label names or a 0/1 flag"):
        load_split(write_labels(tmp_path, "test", [[0, 1]]), corpus.task)
    write_labels(tmp_path, "test", [[1]])
    with pytest.raises(DataError, match=r"row 2: \[1, 1\] repeats a label"):
        load_corpus(tmp_path)


def test_multi_hot_vectors_keep_a_label_that_is_never_set(tmp_path):
    assert load_corpus(write_labels(tmp_path, "train", [[1, 0, 0], [0, 0, 1]])).task.names == ["0", "1", "2"]
