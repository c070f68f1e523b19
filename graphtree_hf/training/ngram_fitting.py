"""Fit the n-gram head with scikit-learn's convex solvers, separately from the network."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from ..batching.ngrams import NgramCounts, count_ngrams
from ..batching.segments import Indices, enumerate_segments
from ..configuration_graphtree import UNCALIBRATED
from ..nn.devices import copy_indices_to_device
from ..nn.loss import compute_task_loss
from ..nn.ngram_head import NgramHead
from ..problem_types import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from ..processing_graphtree import GraphTreeProcessor
from ..size_batches import batch_by_size
from ..token_budget import pack_passage_scorer
from .dataset_columns import convert_to_dataset, read_ngram_tokens, read_targets
from .logit_combination import MAX_LOGIT_COUNT, Prior, fit_logit_combination

FOLD_COUNT = 3
MIN_DOCUMENT_FREQUENCY = 2
MAX_FEATURE_COUNT = 1_000_000
MAX_WEIGHT_COUNT = 2**25
"""The limit on features times labels. The most frequent n-grams are kept."""
MAX_ENTRY_COUNT = 30_000_000
"""The limit on distinct n-grams summed over documents. A larger training set is sampled, rare labels first."""
MIN_NEGATIVE_COUNT, NEGATIVES_PER_POSITIVE = 12_000, 10
"""A label's classifier reads the larger of these two numbers of negative documents."""
COUNTING_BATCH_TOKENS = 500_000
CLASSIFIER_PRIOR = Prior(weights=[3.0], weight_deviation=3.0, bias_deviation=1.0)
REGRESSION_PRIOR = Prior(weights=[1.0], weight_deviation=0.5, bias_deviation=0.1)


class NgramFit(NamedTuple):
    head: NgramHead
    """Fitted on all folds, and calibrated on the out-of-fold logits."""
    fold_heads: list[NgramHead]
    """Head `i` was fitted without fold `i`."""
    folds: Indices
    """`[document_count]`."""


def order_documents(targets: np.ndarray, problem_type: str) -> tuple[Indices, Indices]:
    """Return a random order whose prefixes are balanced over the labels, and stratified folds."""
    strata = targets if problem_type == SINGLE_LABEL else np.zeros(len(targets), dtype=np.int64)
    if problem_type == MULTI_LABEL:
        for label in np.argsort(-targets.sum(0).astype(float)):  # The rarest label of a document is its stratum.
            strata[targets[:, label] > 0.5] = label + 1
    shuffled = np.random.default_rng(0).permutation(len(targets))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.empty_like(shuffled)
    folds[by_stratum] = np.arange(len(targets)) % FOLD_COUNT
    return by_stratum[np.argsort(enumerate_segments(np.bincount(strata)), kind="stable")], folds


def build_feature_matrix(documents: Iterable[Indices], label_count: int) -> tuple[NgramHead, sparse.csr_array]:
    """Return a head with the features of `documents` and zero weights, and the TF-IDF rows of the documents read."""
    batches, entry_count = [], 0
    for batch in batch_by_size(documents, len, COUNTING_BATCH_TOKENS):
        batches.append(NgramCounts(*(field.astype(np.int32) for field in count_ngrams(batch))))
        if (entry_count := entry_count + len(batches[-1].buckets)) > MAX_ENTRY_COUNT:
            break
    # Bucket 0 is always a feature, because a head with no features could not be saved.
    buckets, frequencies = np.unique(
        np.concatenate([[0, 0], *(each.buckets for each in batches)], dtype=np.int32), return_counts=True
    )
    frequent_count = int((frequencies >= MIN_DOCUMENT_FREQUENCY).sum())
    feature_count = min(frequent_count, MAX_FEATURE_COUNT, MAX_WEIGHT_COUNT // label_count)
    kept = np.sort(np.argsort(-frequencies, kind="stable")[:feature_count])
    head, document_count = NgramHead(feature_count, label_count), sum(len(each.document_starts) for each in batches)
    head.buckets.copy_(torch.from_numpy(buckets[kept]))
    head.idf.copy_(torch.from_numpy(1 + np.log((1 + document_count) / (1 + frequencies[kept]))))

    blocks = []
    while batches:
        ngrams = batches.pop(0)
        feature_index, values = head.compute_features(copy_indices_to_device(ngrams, torch.device("cpu")))
        row_starts = np.append(ngrams.document_starts, len(values)).astype(np.int32)
        shape = len(ngrams.document_starts), feature_count
        blocks.append(sparse.csr_array((values.numpy(), feature_index.int().numpy(), row_starts), shape))
        blocks[-1].eliminate_zeros()
    return head, sparse.vstack(blocks, format="csr")


def fit_binary_classifier(features: sparse.csr_array, is_positive: np.ndarray, naive_bayes: bool) -> tuple[Any, float]:
    """Return the weights and the bias of a class-balanced linear SVM.

    Args:
        naive_bayes: Scale each feature by the size of its naive Bayes log-count ratio (Wang and Manning, 2012).
    """
    positives, negatives = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
    if not len(positives) or not len(negatives):
        return np.zeros(features.shape[1]), 1.0 if len(positives) else -1.0
    negative_count = max(MIN_NEGATIVE_COUNT, NEGATIVES_PER_POSITIVE * len(positives))
    rows = np.append(positives, np.random.default_rng(0).permutation(negatives)[:negative_count])
    features, scale = features[rows], np.ones(features.shape[1], dtype=np.float32)
    if naive_bayes:
        parts = np.split(features.indices, [features.indptr[len(positives)]])
        counts = np.stack([1 + np.bincount(part, minlength=len(scale)) for part in parts])
        ratio = np.subtract(*np.log(counts / counts.sum(1, keepdims=True)))
        scale = np.sqrt(ratio**2 + 0.25).astype(np.float32)
        features.data *= scale[features.indices]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Duplicate texts converge slowly.
        classifier = LinearSVC(class_weight="balanced", dual=True, tol=1e-2, max_iter=200, random_state=0)
        classifier.fit(features, is_positive[rows])
    return classifier.coef_[0] * scale, classifier.intercept_[0]


def fit_linear_head(
    template: NgramHead, features: sparse.csr_array, targets: np.ndarray, problem_type: str, naive_bayes: bool
) -> NgramHead:
    """Return a copy of `template` with one linear model fitted for each label."""
    head = NgramHead.from_tensors(template.state_dict())
    weight, bias = head.weight.numpy(), head.bias.numpy()
    if not len(targets):
        return head
    if problem_type == REGRESSION:
        model = Ridge(alpha=0.5).fit(features, targets)
        weight[:], bias[:] = model.coef_.reshape(len(bias), -1).T, model.intercept_
    elif problem_type == SINGLE_LABEL and len(bias) == 2:
        weight[:, 1], bias[1] = fit_binary_classifier(features, targets == 1, naive_bayes)
        weight[:, 0], bias[0] = -weight[:, 1], -bias[1]
    else:
        for label in range(len(bias)):
            is_positive = targets == label if problem_type == SINGLE_LABEL else targets[:, label] > 0.5
            weight[:, label], bias[label] = fit_binary_classifier(features, is_positive, naive_bayes)
    return head


class CrossValidation(NamedTuple):
    loss: float
    naive_bayes: bool
    fold_heads: list[NgramHead]
    scale: float
    bias: np.ndarray


def cross_validate(
    template: NgramHead, features: sparse.csr_array, targets: np.ndarray, folds: Indices, config: Any, naive_bayes: bool
) -> CrossValidation:
    """Fit a head without each fold, and calibrate the out-of-fold logits."""
    task, heads = config.task, []
    scored = np.random.default_rng(0).permutation(len(targets))[: MAX_LOGIT_COUNT // config.num_labels]
    logits = np.zeros((len(scored), config.num_labels), dtype=np.float32)
    for fold in range(FOLD_COUNT):
        heads.append(fit_linear_head(template, features[folds != fold], targets[folds != fold], task, naive_bayes))
        is_held_out = folds[scored] == fold
        logits[is_held_out] = features[scored[is_held_out]] @ heads[-1].weight.numpy() + heads[-1].bias.numpy()
    prior = REGRESSION_PRIOR if task == REGRESSION else CLASSIFIER_PRIOR
    weights = get_calibration_class_weights(config)
    (scale,), bias = fit_logit_combination([logits], targets[scored], task, prior, weights)
    loss = compute_task_loss(torch.from_numpy(scale * logits + bias), torch.from_numpy(targets[scored]), task, weights)
    return CrossValidation(loss.item(), naive_bayes, heads, float(scale), bias)


def get_calibration_class_weights(config: Any) -> list[float] | None:
    """Unweighted calibration would undo a single-label model's class weights. Multi-label has thresholds instead."""
    return config.class_weights if config.task == SINGLE_LABEL and isinstance(config.class_weights, list) else None


def fit_ngram_weights(dataset: Any, targets: np.ndarray, config: Any, processor: GraphTreeProcessor | None) -> NgramFit:
    """Fit a calibrated head. Cross-validation chooses whether naive Bayes ratios scale the features."""
    order, folds = order_documents(targets, config.task)
    documents = read_ngram_tokens(dataset.select(order, keep_in_memory=True), processor)
    template, features = build_feature_matrix(documents, config.num_labels)
    sample = order[: features.shape[0]]
    candidates = (
        cross_validate(template, features, targets[sample], folds[sample], config, naive_bayes)
        for naive_bayes in ((False,) if config.task == REGRESSION else (False, True))
    )
    best = min(candidates, key=lambda candidate: candidate.loss)
    head = fit_linear_head(template, features, targets[sample], config.task, best.naive_bayes)
    head.weight.mul_(best.scale)
    head.bias.mul_(best.scale).add_(torch.from_numpy(best.bias))
    return NgramFit(head, best.fold_heads, folds)


def fit_ngram_head(model: Any, train_dataset: Any, processor: GraphTreeProcessor | None = None) -> None:
    """Fit the n-gram head of `model`, and give it and the network equal weights until `calibrate_model` is called.

    Args:
        model: A `GraphTreeForSequenceClassification`, or a PEFT model of one.
        train_dataset: Encoded rows with a `label` or `labels` column.
        processor: A processor with a token budget, which gets the weights that select its passages. The rows then
            need a `text` column, and need not be encoded.
    """
    dataset = convert_to_dataset(train_dataset)
    head = fit_ngram_weights(dataset, read_targets(dataset, model), model.config, processor).head
    if processor and "ngram_ids" in processor.model_input_names:
        processor.passage_scorer = pack_passage_scorer(head)
    model.set_ngram_head(head)
    model.config.update(UNCALIBRATED | {"network_weight": 0.5, "ngram_weight": 0.5})
