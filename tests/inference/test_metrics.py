import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, f1_score

from graphtree_hf.inference.metrics import (
    compute_calibration_error,
    compute_coverage_table,
    compute_reliability_bins,
    compute_scores,
)
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from graphtree_hf.training import DocumentMetrics, compute_metrics


@pytest.mark.parametrize("problem_type", [SINGLE_LABEL, MULTI_LABEL])
def test_f1_agrees_with_scikit_learn(problem_type):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(50, 4))
    labels = rng.integers(4, size=50) if problem_type == SINGLE_LABEL else rng.integers(2, size=(50, 4))
    predicted = logits.argmax(1) if problem_type == SINGLE_LABEL else (logits > 0).astype(int)
    expected = {f"{average}_f1": f1_score(labels, predicted, average=average) for average in ("micro", "macro")}
    expected["accuracy"] = accuracy_score(labels, predicted)
    if problem_type == MULTI_LABEL:
        expected["hamming_loss"] = (predicted != labels).mean()
    assert compute_metrics((logits, labels)) == pytest.approx(expected)
    assert DocumentMetrics(problem_type).compute(predictions=predicted, references=labels) == pytest.approx(expected)


def test_macro_f1_averages_over_a_fixed_label_set():
    for predictions in ([0, 0, 1, 2], [0, 0, 1, 3]):
        assert compute_scores(predictions, [0, 0, 1, 1], SINGLE_LABEL, 5)["macro_f1"] == pytest.approx((1 + 2 / 3) / 5)
    assert compute_scores([[1, 0, 0]], [[1, 0, 0]], MULTI_LABEL)["macro_f1"] == pytest.approx(1 / 3)
    assert compute_scores([[0], [0], [0], [1]], [[0], [0], [1], [1]], MULTI_LABEL)["micro_f1"] == pytest.approx(2 / 3)


def test_calibration_error():
    scores = np.array([[0.95, 0.05], [0.05, 0.95], [0.95, 0.05], [0.35, 0.65]])
    expected = 3 / 4 * (0.95 - 2 / 3) + 1 / 4 * (1 - 0.65)
    assert compute_calibration_error(scores, np.array([0, 1, 1, 1]), SINGLE_LABEL) == pytest.approx(expected)
    targets = np.array([[1, 1], [0, 1], [0, 0], [0, 1]], dtype=np.float32)
    assert compute_calibration_error(scores, targets, MULTI_LABEL) == pytest.approx((3 * (0.95 - 2 / 3) + 0.7) / 5)
    assert compute_calibration_error(scores / 100, targets, MULTI_LABEL) == 0


def test_reliability_bins_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, targets = rng.uniform(0.11, 1, size=(40, 3)), rng.integers(2, size=(40, 3))
    scores[0] = 1, 0.5, 0.2
    mean_scores, accuracies, _ = compute_reliability_bins(scores, targets, MULTI_LABEL)
    np.testing.assert_allclose((accuracies, mean_scores), calibration_curve(targets.ravel(), scores.ravel(), n_bins=10))


def test_coverage_counts_tied_documents_together():
    table = compute_coverage_table(np.array([0.6, 0.9, 0.9, 0.7]), np.array([False, True, True, False]))
    assert [tuple(row.values()) for row in table] == [(0.6, 1, 0.5, 4), (0.7, 0.75, 2 / 3, 3), (0.9, 0.5, 1, 2)]


def test_regression():
    expected = {"mse": 0.5, "mae": 0.5, "r2": 0.5}
    assert compute_metrics((np.array([[1.0], [2.0]]), np.array([1.0, 3.0]))) == expected
    assert DocumentMetrics(REGRESSION).compute(predictions=[1.0, 2.0], references=[1.0, 3.0]) == expected
