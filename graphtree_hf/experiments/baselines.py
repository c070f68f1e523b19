"""The classifiers that a user would try instead. Each returns its logits for the held-out splits."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from datasets import Dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from ..data.corpus import Corpus
from ..encoder_loading import disable_attention_dropout
from ..inference.metrics import MAIN_METRIC
from ..nn.devices import call_with_recomputation, disable_cudnn_attention, get_device_limits
from ..nn.scatter import scatter_sum
from ..problem_types import MULTI_LABEL
from ..size_batches import batch_by_length
from ..training.arguments import GraphTreeArguments, resolve_training_arguments
from ..training.calibration import compute_selection_metrics
from ..training.checkpoints import find_last_checkpoint, manage_checkpoints
from ..training.optimization import GroupedRateTrainer, initialize_prior_biases
from ..training.run import convert_split
from ..training.run_identity import RunIdentity

CHUNK_LENGTH = 512
ABSENT_LABEL_LOGIT = -1e4

Logits = dict[str, np.ndarray]
"""By split name."""


def _fit_linear_classifier(
    corpus: Corpus, features: dict[str, Any], build_classifier: Callable[[float], Any], c_values: Sequence[float]
) -> Logits:
    """Fit a classifier for each of `c_values`, and return the logits of the best on validation."""
    task, targets = corpus.task.problem_type, corpus.splits["train"].targets
    label_ids = np.flatnonzero(targets.any(0) & ~targets.all(0)) if task == MULTI_LABEL else np.unique(targets)

    def compute_logits(c: float) -> Logits:
        classifier = OneVsRestClassifier(build_classifier(c)) if task == MULTI_LABEL else build_classifier(c)
        classifier.fit(features["train"], targets[:, label_ids] if task == MULTI_LABEL else targets)
        logits = {}
        for name in (name for name in features if name != "train"):
            margins = classifier.decision_function(features[name])
            if margins.ndim == 1:
                margins = margins[:, None] if task == MULTI_LABEL else np.stack([-margins, margins], 1)
            logits[name] = np.full((len(margins), len(corpus.task.names)), ABSENT_LABEL_LOGIT)
            logits[name][:, label_ids] = margins
        return logits

    def compute_score(logits: Logits) -> float:
        scores = compute_selection_metrics(logits["validation"], corpus.splits["validation"].targets, task)
        return scores[MAIN_METRIC[task]]

    return max(map(compute_logits, c_values), key=compute_score)


def _fit_svm(corpus: Corpus, seed: int, c_values: Sequence[float], **tokenization: Any) -> Logits:
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, **tokenization)
    features = {"train": vectorizer.fit_transform(corpus.splits["train"].texts)}
    features |= {name: vectorizer.transform(split.texts) for name, split in corpus.splits.items() if name != "train"}
    return _fit_linear_classifier(
        corpus, features, lambda c: LinearSVC(C=c, class_weight="balanced", random_state=seed), c_values
    )


def fit_word_svm(corpus: Corpus, seed: int) -> Logits:
    """Fit a class-balanced linear SVM on TF-IDF of word 1- and 2-grams."""
    return _fit_svm(corpus, seed, [1, 0.3, 3])


def fit_token_svm(corpus: Corpus, encoder: str, seed: int) -> Logits:
    """Fit a class-balanced linear SVM on TF-IDF of 1- and 2-grams of the tokens of `encoder`."""
    tokenizer = AutoTokenizer.from_pretrained(encoder).backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()

    def tokenize(text: str) -> list[str]:
        return tokenizer.encode(text, add_special_tokens=False).tokens

    return _fit_svm(corpus, seed, [1], tokenizer=tokenize, token_pattern=None, lowercase=False)


def fit_mean_vector_classifier(corpus: Corpus, encoded: dict[str, Dataset], first_chunk_only: bool) -> Logits:
    """Fit logistic regression on the mean of a frozen encoder's word vectors."""

    def average_vectors(row: dict[str, Any]) -> np.ndarray:
        word_count = max(row["word_index"][: CHUNK_LENGTH - 1]) if first_chunk_only else None
        return row["word_vectors"][:word_count].mean(0, dtype=np.float32)

    means = {name: np.stack([average_vectors(row) for row in rows]) for name, rows in encoded.items()}
    scaler = StandardScaler().fit(means["train"])
    features = {name: scaler.transform(vectors) for name, vectors in means.items()}
    return _fit_linear_classifier(
        corpus, features, lambda c: LogisticRegression(C=c, max_iter=500), [0.01, 0.003, 0.03, 0.1, 1]
    )


class ChunkAverage(nn.Module):
    """A stock classifier's logits, averaged over each document's chunks."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def get_head_parameters(self) -> list[nn.Parameter]:
        encoder_parameters = set(self.classifier.base_model.parameters())
        return [parameter for parameter in self.parameters() if parameter not in encoder_parameters]

    def parameter_groups(
        self, encoder_learning_rate: float, learning_rate: float, slow_factor: float
    ) -> list[dict[str, Any]]:
        """Group the parameters for `GroupedRateTrainer`. No layer here takes `slow_factor`."""
        encoder_parameters = [each for each in self.classifier.base_model.parameters() if each.requires_grad]
        return [
            {"params": encoder_parameters, "lr": encoder_learning_rate},
            {"params": self.get_head_parameters(), "lr": learning_rate},
        ]

    def classify_chunks(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        with disable_cudnn_attention():
            return self.classifier(input_ids=input_ids, attention_mask=attention_mask).logits.float()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Take `[batch, max_chunk_count, length]` inputs. Chunks are batched by length, as encoder windows are."""
        lengths, limits = attention_mask.sum(2).cpu().numpy(), get_device_limits(input_ids.device)
        document_index, chunk_index = lengths.nonzero()
        lengths, sums, token_count = lengths[document_index, chunk_index], [], 0
        for rows in batch_by_length(lengths, limits.max_call_tokens, limits.max_padding_tokens):
            index = document_index[rows], chunk_index[rows], slice(lengths[rows[0]])
            token_count += lengths[rows].sum()
            recompute = token_count > limits.max_stored_tokens
            logits = call_with_recomputation(
                self.classify_chunks, input_ids[index], attention_mask[index], recompute=recompute
            )
            sums.append(scatter_sum(logits, logits.new_tensor(document_index[rows], dtype=torch.long), len(input_ids)))
        logits = torch.stack(sums).sum(0) / attention_mask.any(2).sum(1, keepdim=True)
        compute_loss = F.binary_cross_entropy_with_logits if labels.dim() == 2 else F.cross_entropy
        return {"loss": compute_loss(logits, labels), "logits": logits}


def fine_tune_classifier(
    corpus: Corpus,
    name: str,
    args: GraphTreeArguments,
    identity: RunIdentity,
    max_length: int | None = None,
    use_all_chunks: bool = False,
) -> Logits:
    """Fine-tune the Hub model `name` on the first chunk of each document, or on all chunks.

    Args:
        max_length: The length of a chunk. By default, the most that the model accepts.
    """
    task, tokenizer = corpus.task.problem_type, AutoTokenizer.from_pretrained(name, padding_side="right")
    config = disable_attention_dropout(AutoConfig.from_pretrained(name, num_labels=len(corpus.task.names)))
    # Weights saved in half precision would round most updates away.
    classifier = AutoModelForSequenceClassification.from_pretrained(
        name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True
    )
    classifier.base_model.requires_grad_(not args.freeze_encoder)
    max_length = max_length or min(tokenizer.model_max_length, config.max_position_embeddings - 2)

    def collate_rows(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        truncation = {"truncation": True, "max_length": max_length, "return_overflowing_tokens": use_all_chunks}
        encoded = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt", **truncation)
        chunk_counts = encoded["overflow_to_sample_mapping"].bincount().tolist() if use_all_chunks else 1
        batch = {
            key: nn.utils.rnn.pad_sequence(encoded[key].split(chunk_counts), True)
            for key in ("input_ids", "attention_mask")
        }
        return batch | {"labels": torch.tensor([row["labels"] for row in rows])}

    model, datasets = ChunkAverage(classifier), {key: convert_split(split) for key, split in corpus.splits.items()}
    biases = [parameter for parameter in model.get_head_parameters() if parameter.shape == (config.num_labels,)]
    initialize_prior_biases(corpus.splits["train"].targets, task, *biases)
    train, validation = datasets.pop("train"), datasets["validation"]
    args = resolve_training_arguments(args, task, len(train), len(validation), classifier.base_model.num_parameters())
    args.remove_unused_columns = False
    trainer = GroupedRateTrainer(
        model,
        args,
        collate_rows,
        train,
        validation,
        compute_metrics=lambda prediction: compute_selection_metrics(prediction[0], prediction[1], task),
    )
    manage_checkpoints(trainer, identity)
    checkpoint = find_last_checkpoint(Path(args.output_dir))
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    return {key: trainer.predict(dataset).predictions for key, dataset in datasets.items()}
