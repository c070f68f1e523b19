import numpy as np
import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

from graphtree_hf.training import compute_metrics
from tests.builders import TEXTS, compute_logits


@pytest.fixture
def build_trainer(processor, dataset, tmp_path):
    def build(model, data=dataset, **settings):
        defaults = {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "per_device_train_batch_size": 4}
        args = TrainingArguments(tmp_path / "run", use_cpu=True, disable_tqdm=True, **defaults | settings)
        return Trainer(model, args, None, data, dataset, processing_class=processor, compute_metrics=compute_metrics)

    return build


@pytest.fixture
def train_weights(build_trainer, build_model):
    def train(model=None, **settings):
        trainer = build_trainer(model or build_model(), **settings)
        trainer.train()
        return trainer.model.state_dict()

    return train


def test_learns_evaluates_and_predicts(build_trainer, model, processor, dataset):
    trainer = build_trainer(model, max_steps=30, optim="adamw_torch", learning_rate=0.01)
    trainer.train()
    assert trainer.evaluate()["eval_accuracy"] == 1
    assert_close(torch.from_numpy(trainer.predict(dataset).predictions[:4]), compute_logits(model, processor))


def test_the_selector_learns_from_a_loss_that_trainer_computes(build_trainer, model, processor):
    build_trainer(model, max_steps=30, optim="adamw_torch", learning_rate=0.01, label_smoothing_factor=0.1).train()
    output = model.eval().graphtree(**processor(TEXTS, padding=True, return_tensors="pt"))
    assert output.selector_logits.argmax(1).tolist() == [0, 1, 0, 1]


def test_data_parallel_replicas(model, processor):
    """Trainer uses DataParallel on several GPUs. Its replicas hold their weights as attributes, not as parameters."""

    def build_replica(module):
        copy = module._replicate_for_data_parallel()
        copy._modules = {
            name: None if child is None else build_replica(child) for name, child in module._modules.items()
        }
        for name, weight in module._parameters.items():
            setattr(copy, name, weight if weight is None else weight * 1)
        return copy

    batch = processor(TEXTS, padding=True, return_tensors="pt")
    assert_close(build_replica(model.train())(**batch).logits, model(**batch).logits)


def test_accumulation_equals_one_large_batch(train_weights, build_model):
    weighted = {"class_weights": [1.0, 3.0]}
    large = train_weights(build_model(**weighted), per_device_train_batch_size=8, max_grad_norm=0)
    small = train_weights(
        build_model(**weighted), per_device_train_batch_size=1, gradient_accumulation_steps=8, max_grad_norm=0
    )
    assert_close(small, large)
    assert not torch.allclose(large["classifier.weight"], build_model().classifier.weight)


def test_resuming_equals_an_uninterrupted_run(build_trainer, train_weights, build_model, tmp_path):
    settings = {"max_steps": 6, "save_steps": 3, "optim": "adamw_torch", "learning_rate": 0.01}
    uninterrupted = train_weights(build_model(dropout=0.2), **settings)
    resumed = build_trainer(build_model(dropout=0.2), **settings)
    resumed.train(resume_from_checkpoint=str(tmp_path / "run" / "checkpoint-3"))
    assert_close(resumed.model.state_dict(), uninterrupted, rtol=0, atol=0)


def test_load_best_model_at_end(build_trainer, model):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "rank", "greater_is_better": False}
    trainer = build_trainer(model, max_steps=3, eval_strategy="steps", eval_steps=1, save_steps=1, **best)
    trainer.compute_metrics = lambda _: {"rank": trainer.state.global_step}
    trainer.train()
    first, _, last = (log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log)
    assert last != trainer.evaluate()["eval_loss"] == pytest.approx(first)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_covers_trees_and_encoder(train_weights, build_model, reentrant):
    def train_and_count_calls(**settings):
        model, calls = build_model(dropout=0.2), []
        model.graphtree.score.trees.register_forward_pre_hook(lambda *_: calls.append("trees"))
        model.graphtree.encoder.encoder.layer[0].attention.register_forward_hook(lambda *_: calls.append("encoder"))
        return train_weights(model, **settings), np.array([calls.count("trees"), calls.count("encoder")])

    plain, plain_calls = train_and_count_calls()
    weights, calls = train_and_count_calls(
        gradient_checkpointing=True, gradient_checkpointing_kwargs={"use_reentrant": reentrant}
    )
    assert_close(weights, plain)
    assert (calls == 2 * plain_calls).all()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision(train_weights, build_model, precision, scatter_backend):
    start = build_model().state_dict()
    updates = [
        train_weights(build_model(selection_threshold=0.0), max_steps=1, **flags) for flags in ({}, {precision: True})
    ]
    full, mixed = (torch.cat([(weights[name] - start[name]).flatten() for name in start]) for weights in updates)
    assert torch.cosine_similarity(full, mixed, 0) > 0.98


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("how", ["autocast", "weights"])
def test_half_precision_forward_and_backward(checkpoint, processor, dtype, how, scatter_backend):
    def load_model(**settings):
        return AutoModelForSequenceClassification.from_pretrained(checkpoint, selection_threshold=0.0, **settings)

    model = load_model(dtype=dtype) if how == "weights" else load_model()
    with torch.autocast("cpu", dtype, enabled=how == "autocast"):
        output = model(**processor(TEXTS, padding=True, return_tensors="pt"), labels=torch.tensor([0, 1, 0, 1]))
    output.loss.backward()
    assert output.logits.dtype == dtype and all(weight.grad.isfinite().all() for weight in model.parameters())
    assert_close(output.logits.float(), compute_logits(load_model(), processor), atol=0.1, rtol=0)


def test_grouping_by_length_and_streaming(train_weights, processor):
    whole = {"per_device_train_batch_size": 8, "max_steps": 1}
    stream = Dataset.from_dict({"text": TEXTS * 2, "label": [0, 1] * 4}).to_iterable_dataset()
    expected = train_weights(**whole)
    assert_close(train_weights(train_sampling_strategy="group_by_length", **whole), expected)
    assert_close(train_weights(data=stream.map(lambda rows: processor(rows["text"]), batched=True), **whole), expected)


@pytest.mark.parametrize("names", [["sport", "music"], ["sport", "music", "travel"]])
def test_set_labels(build_model, processor, train_weights, names, tmp_path):
    model = build_model(class_weights=[1.0, 2.0])
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    model.set_labels(names, processor)
    changed = {name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {
        "classifier.weight",
        "classifier.bias",
        "graphtree.score.selector.label_vectors",
        "graphtree.score.selector.bias",
    }
    assert_close(model.graphtree.score.selector.label_vectors.norm(dim=1), torch.ones(len(names)))
    train_weights(model)
    model.save_pretrained(tmp_path / "new")
    loaded = AutoModelForSequenceClassification.from_pretrained(tmp_path / "new")
    assert list(loaded.config.label2id) != ["law", "food"] and loaded.config.class_weights is None
    assert_close(compute_logits(loaded, processor), compute_logits(model, processor))


def test_num_labels_with_ignore_mismatched_sizes(build_model, train_weights, tmp_path):
    old = build_model(class_weights=[1.0, 2.0])
    old.save_pretrained(tmp_path / "old")
    model = AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "old", num_labels=5, ignore_mismatched_sizes=True
    )
    selector = model.graphtree.score.selector
    assert selector.label_vectors.shape == (5, 12) and not selector.bias.any()
    assert 0.3 < selector.label_vectors.norm(dim=1).min() <= selector.label_vectors.norm(dim=1).max() < 2
    assert_close(model.graphtree.score.trees.state_dict(), old.graphtree.score.trees.state_dict())
    assert all(weight.isfinite().all() for weight in train_weights(model).values())
