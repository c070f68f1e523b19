from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import BertModel, Trainer, TrainingArguments, pipeline

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.problem_types import REGRESSION, SINGLE_LABEL
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from graphtree_hf.training.arguments import resolve_training_arguments
from tests.builders import LABELS, SMALL, TEXTS, compute_logits

ROWS = Dataset.from_dict({"text": [f"{TEXTS[i % 4]} See {i}." for i in range(8)], "label": LABELS * 4})


@pytest.fixture
def build_untrained_model(encoder):
    def build(labels=LABELS, **settings):
        torch.manual_seed(0)
        return GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, labels, **SMALL | settings)

    return build


@pytest.fixture
def build_trainer(build_untrained_model, processor, tmp_path):
    def build(model=None, train=ROWS, validation=ROWS, name="run", **flags):
        args = GraphTreeArguments(tmp_path / name, use_cpu=True, disable_tqdm=True, **{"num_train_epochs": 2} | flags)
        return GraphTreeTrainer(model or build_untrained_model(), args, None, train, validation, copy(processor))

    return build


def test_raw_text_trains_saves_and_leaves_no_features(build_trainer, tmp_path):
    trainer = build_trainer(num_train_epochs=4)
    trainer.train()
    trainer.save_model()
    assert [entry["epoch"] for entry in trainer.state.log_history if "eval_accuracy" in entry] == [3, 4]
    assert not list(tmp_path.rglob("*.arrow"))
    assert trainer.evaluate()["eval_accuracy"] == 1
    assert list(trainer.score_parts(trainer.validation_logits)) == ["ngram_head", "network", "combined"]
    results = pipeline("text-classification", str(tmp_path / "run"))(list(ROWS["text"]), batch_size=3)
    probabilities = torch.from_numpy(trainer.predict(ROWS).predictions).softmax(1).amax(1)
    assert [result["label"] for result in results] == ROWS["label"]
    assert_close(torch.tensor([result["score"] for result in results]), probabilities)


@pytest.mark.parametrize("form", ["encoded", "list", "stream", "model_init", "several validation sets"])
def test_every_input_of_the_stock_trainer(form, build_untrained_model, processor, dataset, tmp_path):
    train = {"list": list(dataset), "stream": dataset.select_columns(["text", "label"]).to_iterable_dataset()}
    trainer = GraphTreeTrainer(
        None if form == "model_init" else build_untrained_model(),
        TrainingArguments(tmp_path, max_steps=2, use_cpu=True, disable_tqdm=True),
        train_dataset=train.get(form, dataset),
        eval_dataset={"a": dataset, "b": ROWS} if form == "several validation sets" else None,
        processing_class=processor,
        model_init=(lambda: build_untrained_model()) if form == "model_init" else None,
    )
    trainer.train()
    assert compute_logits(trainer.model, processor).argmax(1).tolist() == [0, 1, 0, 1]


def test_learning_rates_and_weight_decay(build_trainer):
    trainer = build_trainer(learning_rate=0.5, new_layers_learning_rate=0.2)
    groups = {parameter: group for group in trainer.create_optimizer().param_groups for parameter in group["params"]}
    settings = {name: (groups[p]["lr"], groups[p]["weight_decay"]) for name, p in trainer.model.named_parameters()}
    assert settings["graphtree.encoder.embeddings.word_embeddings.weight"] == (0.5, 0.01)
    assert settings["graphtree.score.trees.compose"] == (pytest.approx(0.02), 0.01)
    assert settings["classifier.weight"] == (0.2, 0.01)
    assert not any(decay for name, (_, decay) in settings.items() if "bias" in name or "norm" in name.lower())


def test_default_arguments_suit_the_stock_trainer(model, processor, dataset, tmp_path):
    args = GraphTreeArguments(tmp_path, use_cpu=True, disable_tqdm=True)
    assert Trainer(model, args, train_dataset=dataset, processing_class=processor).train().global_step == 4
    with pytest.raises(ValueError, match="would ignore freeze_encoder"):
        Trainer(model, replace(args, freeze_encoder=True), train_dataset=dataset, processing_class=processor).train()


@pytest.mark.parametrize(
    ("validation_count", "flags", "expected"),
    [
        (200, {}, {"eval_delay": 0, "num_train_epochs": 12, "metric_for_best_model": "accuracy"}),
        (200, {}, {"load_best_model_at_end": True, "greater_is_better": True}),
        (0, {}, {"eval_strategy": "no", "load_best_model_at_end": False}),
        (4, {}, {"eval_delay": 7}),
        (4, {"eval_delay": 1, "learning_rate": 3e-5}, {"eval_delay": 1, "learning_rate": 3e-5}),
        (4, {"num_train_epochs": 0.5}, {"eval_delay": 0}),
        (4, {"max_steps": 2}, {"eval_delay": 0}),
        (4, {"metric_for_best_model": "mae"}, {"greater_is_better": False}),
        (4, {"lr_scheduler_type": "reduce_lr_on_plateau"}, {"eval_delay": 0, "lr_scheduler_kwargs": {"mode": "max"}}),
        (4, {"lr_scheduler_type": "greedy", "metric_for_best_model": "loss"}, {"lr_scheduler_kwargs": {"mode": "min"}}),
    ],
)
def test_defaults_follow_the_data(tmp_path, validation_count, flags, expected):
    args = replace(GraphTreeArguments(tmp_path, **flags), seed=1)
    resolved = resolve_training_arguments(args, SINGLE_LABEL, 100, validation_count, 10**6)
    assert {name: getattr(resolved, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric_for_best_model": "mse"}, "'mse' is not one of"),
        ({"train": Dataset.from_dict({"text": ["a"], "label": [2]})}, "holds 2, which is no label id"),
        ({"validation": Dataset.from_dict({"text": ["a"], "label": ["sport"]})}, "'sport' is not one of"),
        ({"train": Dataset.from_dict({"text": ["a"]})}, '"label" or "labels" column'),
    ],
)
def test_bad_arguments_are_refused_before_parsing(build_trainer, monkeypatch, settings, message):
    monkeypatch.setattr(GraphTreeProcessor, "__call__", None)
    with pytest.raises(ValueError, match=message):
        build_trainer(**settings).train()


def test_divergence_is_named(build_trainer):
    with pytest.raises(FloatingPointError, match="diverged"):
        build_trainer(optim="sgd", new_layers_learning_rate=1e30, max_grad_norm=0, num_train_epochs=4).train()


def test_balanced_class_weights(build_trainer, build_untrained_model):
    trainer = build_trainer(build_untrained_model(class_weights="balanced"), ROWS.select([0, 2, 4, 1]))
    trainer.train()
    assert trainer.model.config.class_weights == pytest.approx([2 / 3, 2])


def test_every_regression_checkpoint_answers_in_the_labels_unit(
    build_trainer, build_untrained_model, processor, tmp_path
):
    rows = Dataset.from_dict({"text": TEXTS * 3, "label": [5000.0, 6000.0] * 6})
    trainer = build_trainer(build_untrained_model(["price"]), rows, rows)
    trainer.train()
    assert trainer.model.config.task == REGRESSION and trainer.evaluate()["eval_r2"] > 0.8
    first = GraphTreeForSequenceClassification.from_pretrained(tmp_path / "run" / "checkpoint-2")
    assert (compute_logits(first, processor) - 5500).abs().max() < 1000


@pytest.fixture
def train_frozen(build_trainer, build_untrained_model, processor):
    def train(name, scale=1.0, shift=0.0, checkpoint=None):
        """Train on an encoder whose vectors are `scale` times the usual ones plus `shift`."""
        model = build_untrained_model(use_ngram_head=False)
        norm = model.graphtree.encoder.encoder.layer[-1].output.LayerNorm
        norm.weight.data.mul_(scale)
        norm.bias.data.mul_(scale).add_(shift)
        flags = {"num_train_epochs": 6, "save_total_limit": None, "freeze_encoder": True}
        build_trainer(model, validation=None, name=name, **flags).train(checkpoint)
        return compute_logits(model, processor)

    return train


def test_a_frozen_encoders_mean_and_scale_change_nothing(train_frozen):
    plain = train_frozen("plain")
    assert plain.std(0).min() > 0.05
    assert_close(train_frozen("shifted", scale=4.0, shift=10.0), plain, atol=0.005, rtol=0)


def test_a_frozen_runs_checkpoints_load_resume_and_continue(train_frozen, build_trainer, processor, tmp_path):
    expected = train_frozen("first", shift=3.0)
    saved = GraphTreeForSequenceClassification.from_pretrained(tmp_path / "first" / "checkpoint-6")
    assert_close(compute_logits(saved, processor), expected)
    resumed = train_frozen("second", shift=3.0, checkpoint=str(tmp_path / "first" / "checkpoint-3"))
    assert_close(resumed, expected, atol=1e-4, rtol=0)
    build_trainer(saved, validation=None, freeze_encoder=True, new_layers_learning_rate=0).train()
    assert_close(compute_logits(saved, processor), expected, atol=1e-4, rtol=0)


def test_a_named_cache_serves_a_later_run(build_trainer, tmp_path, monkeypatch):
    trainers = [build_trainer(freeze_encoder=True, cache_dir=tmp_path / "cache", seed=seed) for seed in (0, 1)]
    trainers[0].train()
    monkeypatch.setattr(GraphTreeProcessor, "__call__", None)
    monkeypatch.setattr(BertModel, "forward", None)
    trainers[1].train()
    assert np.isfinite(trainers[1].predict(ROWS).predictions).all()
