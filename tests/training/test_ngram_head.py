import numpy as np
import pytest
import torch
from datasets import Dataset
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification

from graphtree_hf import GraphTreeConfig
from graphtree_hf.batching.ngrams import count_ngrams, hash_ngrams
from graphtree_hf.inference.metrics import compute_calibration_error
from graphtree_hf.nn.devices import copy_indices_to_device
from graphtree_hf.problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from graphtree_hf.training import calibrate_model, fit_ngram_head, ngram_fitting
from graphtree_hf.training.calibration import PartLogits, fit_calibration, fit_thresholds
from tests.builders import TEXTS, compute_logits


def build_documents(count, label_count, seed=0):
    """Random tokens from 100 up, and three times the token that equals the document's label."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(label_count, size=count)
    return [rng.permutation([*rng.integers(100, 130, 20), *[label] * 3]) for label in labels], labels


def apply_head(head, documents):
    return head(copy_indices_to_device(count_ngrams(documents), torch.device("cpu")))


def fit_head(documents, targets, **settings):
    dataset = Dataset.from_dict({"input_ids": documents, "word_index": [np.ones_like(ids) for ids in documents]})
    return ngram_fitting.fit_ngram_weights(dataset, targets, GraphTreeConfig(**settings), None).head


def test_the_hash_function_is_fixed():
    assert hash_ngrams([0, 7, 250_000]).tolist() == [1571721, 11218773, 3901370, 64259, 6627170]


def test_features_equal_scikit_learns_tfidf():
    documents, _ = build_documents(30, 3)
    _, actual = ngram_fitting.build_feature_matrix(documents, 3)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\d+")
    expected = vectorizer.fit_transform(" ".join(map(str, ids)) for ids in documents)
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


@pytest.mark.parametrize(
    ("task", "label_count"), [(SINGLE_LABEL, 2), (SINGLE_LABEL, 4), (MULTI_LABEL, 4), (REGRESSION, 4)]
)
def test_each_task_generalizes(task, label_count):
    (train, train_labels), (test, test_labels) = (build_documents(150, label_count, seed) for seed in (0, 1))
    targets = train_labels if task == SINGLE_LABEL else np.eye(label_count, dtype=np.float32)[train_labels]
    head = fit_head(train, targets, num_labels=label_count, problem_type=task)
    assert (apply_head(head, test).argmax(1).numpy() == test_labels).mean() > 0.95


def test_limits_keep_rare_labels_and_frequent_features(monkeypatch):
    for name, value in {"MAX_ENTRY_COUNT": 2000, "COUNTING_BATCH_TOKENS": 100, "MAX_WEIGHT_COUNT": 3 * 120}.items():
        monkeypatch.setattr(ngram_fitting, name, value)
    documents, labels = build_documents(600, 2)
    for index in range(594, 600):
        documents[index], labels[index] = np.where(documents[index] < 100, 2, documents[index]), 2
    head = fit_head(documents, labels, num_labels=3)
    assert head.weight.shape == (120, 3) and apply_head(head, documents[594:]).argmax(1).tolist() == [2] * 6


@pytest.mark.parametrize("token_count", [0, 1, 2, 23])
def test_contributions_sum_to_the_logits(token_count):
    documents, labels = build_documents(40, 3)
    head, tokens = fit_head(documents, labels, num_labels=3), documents[0][:token_count]
    contributions = head.compute_contributions(tokens, [0, token_count // 2, token_count])
    assert_close(contributions.sum(0) + head.bias, apply_head(head, [tokens])[0])


def test_two_calls_after_any_training_loop(model, processor, dataset, tmp_path):
    network_logits, batch = compute_logits(model, processor), processor(TEXTS, padding=True, return_tensors="pt")
    loss = model(**batch, labels=torch.tensor([0, 1, 0, 1])).loss
    fit_ngram_head(model, dataset)
    calibrate_model(model, dataset)
    assert compute_logits(model, processor).argmax(1).tolist() == [0, 1, 0, 1]
    assert_close(model(**batch, labels=torch.tensor([0, 1, 0, 1])).loss, loss)
    assert_close(model.train()(**batch).logits, network_logits)

    model.save_pretrained(tmp_path)
    loaded, report = AutoModelForSequenceClassification.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_close(compute_logits(loaded, processor), compute_logits(model, processor))
    without_head = AutoModelForSequenceClassification.from_pretrained(tmp_path, use_ngram_head=False)
    assert_close(compute_logits(without_head, processor), network_logits)
    relabelled = AutoModelForSequenceClassification.from_pretrained(
        tmp_path, num_labels=3, ignore_mismatched_sizes=True
    )
    assert relabelled.ngram_head is None and compute_logits(relabelled, processor).shape == (4, 3)


@pytest.mark.parametrize("task", [SINGLE_LABEL, MULTI_LABEL])
def test_calibration_gives_probabilities_and_disables_a_useless_part(task):
    rng = np.random.default_rng(0)
    true_logits = 2 * rng.normal(size=(4000, 4)) - 2
    if task == SINGLE_LABEL:
        targets = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(1)
    else:
        targets = (rng.random(true_logits.shape) < expit(true_logits)).astype(np.uint8)
    parts = PartLogits(rng.normal(size=true_logits.shape), 3 * true_logits + 2, targets)
    calibration = fit_calibration(parts, GraphTreeConfig(num_labels=4, problem_type=task))
    logits = calibration.combine_logits(parts)
    assert calibration.network_weight < 0.05 and calibration.ngram_weight == pytest.approx(1 / 3, abs=0.03)
    assert (
        compute_calibration_error(softmax(logits, 1) if task == SINGLE_LABEL else expit(logits), targets, task) < 0.03
    )


def test_common_labels_get_their_own_threshold_and_rare_ones_share():
    targets = np.zeros((100, 4))
    targets[:30, :2], targets[:2, 2] = 1, 1
    thresholds = fit_thresholds(2 * targets + [-4, 1, -4, -4], targets)
    assert expit(-4) < thresholds[0] < expit(-2) and expit(1) < thresholds[1] < expit(3)
    assert thresholds[2] == thresholds[3]
