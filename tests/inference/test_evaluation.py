import numpy as np
import pytest
from PIL import Image

from graphtree_hf.data.corpus import Split
from graphtree_hf.data.labels import Task
from graphtree_hf.inference.evaluation import Evaluation, evaluate_model
from graphtree_hf.inference.plots import MAX_PLOTTED_LABELS, compute_confusion_table
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from tests.builders import TEXTS, compute_logits


def test_names_are_by_id_and_blank_texts_are_not_scored(model, processor):
    model.config.id2label = {1: "payment", 0: "repair"}
    targets = np.array([0, *compute_logits(model, processor).argmax(1)])
    evaluation = evaluate_model(model, processor, Split(list(range(5)), [" ", *TEXTS], targets))
    assert evaluation.scores["accuracy"] == 1 and evaluation.blank_count == 1
    assert evaluation.by_label["payment"]["documents"] == targets.sum()
    assert evaluation.training_data == "unknown" and "not scored: 1" in str(evaluation)


def test_multi_label_uses_thresholds_and_subset_accuracy():
    logits, true = np.array([[3.0, -1], [-3, -4], [0.1, -4]]), np.array([[1, 1], [0, 0], [0, 0]], dtype=np.float32)
    evaluation = Evaluation(Task(MULTI_LABEL, ["a", "b"]), logits, true, thresholds=[0.5, 0.2])
    assert evaluation.scores["accuracy"] == pytest.approx(2 / 3)
    assert evaluation.scores["hamming_loss"] == pytest.approx(1 / 6)
    assert evaluation.by_label["a"] == pytest.approx({"precision": 0.5, "recall": 1, "f1": 2 / 3, "documents": 1})
    assert [(row["documents"], row["accuracy"]) for row in evaluation.coverage] == [(3, 2 / 3), (2, 0.5), (1, 1)]
    counts, _, _ = compute_confusion_table(true, evaluation.predicted, ["a", "b"])
    assert counts.tolist() == [[1, 0, 1, 1], [1, 0, 0, 2]]


def test_regression_has_no_label_or_coverage_table():
    evaluation = Evaluation(Task(REGRESSION, ["price"]), np.array([[1.0], [2.0]]), np.array([1.0, 3.0]))
    assert str(evaluation).split() == ["mse", "0.500", "mae", "0.500", "r2", "0.500"]


def test_a_confusion_matrix_of_1000_labels_shows_those_with_most_errors(tmp_path):
    names, true = [f"${index}" for index in range(1000)], np.arange(1000)
    logits = np.eye(1000)
    logits[999, 500] = 2
    counts, row_names, _ = compute_confusion_table(true, logits.argmax(1), names)
    assert counts.shape == (MAX_PLOTTED_LABELS + 1,) * 2 and counts.sum() == 1000
    assert counts[row_names.index("$999"), row_names.index("$500")] == 1
    Evaluation(Task(SINGLE_LABEL, names), logits, true).draw_confusion_matrix(tmp_path / "matrix.png")
    with Image.open(tmp_path / "matrix.png") as image:
        assert max(image.size) < 4000
