"""Options, data sets and call sequences that the stock `Trainer` accepts."""

from copy import copy

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset, Features, List, Value
from transformers import EarlyStoppingCallback, TrainerCallback
from transformers.trainer_utils import HPSearchBackend

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from graphtree_hf.training.dataset_columns import read_targets
from tests.builders import LABELS, TEXTS, compute_logits

ROWS = Dataset.from_dict({"text": [*TEXTS, *TEXTS[:3]], "label": [0, 1, 0, 1, 0, 1, 0]})


@pytest.fixture(scope="module")
def rule_processor(encoder):
    return GraphTreeProcessor.from_encoder_pretrained(encoder, spacy_model=None, benepar_model=None)


@pytest.fixture
def build_trainer(build_model, rule_processor, tmp_path):
    def build(train=ROWS, validation=ROWS, **flags):
        args = GraphTreeArguments(tmp_path, use_cpu=True, disable_tqdm=True, **{"num_train_epochs": 1} | flags)
        model = build_model(sentence_pooling="mean")
        return GraphTreeTrainer(model, args, None, train, validation, copy(rule_processor))

    return build


@pytest.mark.parametrize(
    "flags",
    [
        {"train_sampling_strategy": "group_by_length"},
        {"dataloader_drop_last": True, "per_device_train_batch_size": 4, "per_device_eval_batch_size": 4},
        {"eval_do_concat_batches": False},
        {"prediction_loss_only": True},
        {"bf16_full_eval": True},
    ],
)
def test_calibration_reads_every_row_in_order(build_trainer, flags):
    trainer = build_trainer(**flags)
    trainer.train()
    assert trainer.model.dtype == torch.float32
    trainer.model.config.update({"network_weight": 1.0, "ngram_weight": 0.0, "logit_bias": None})
    expected = compute_logits(trainer.model, trainer.processing_class, list(ROWS["text"]))
    np.testing.assert_allclose(trainer.validation_logits.network, expected, atol=1e-5)


REVERSED = Dataset.from_dict(
    {"text": list(ROWS["text"]), "label": [1 - label for label in ROWS["label"]]},
    Features(text=Value("string"), label=ClassLabel(names=LABELS[::-1])),
)
NAMED = Dataset.from_dict({"text": list(ROWS["text"]), "labels": [LABELS[label] for label in ROWS["label"]]})
DATASET_FORMS = {
    "ClassLabel in another order": lambda: REVERSED,
    "stream of ClassLabel": REVERSED.to_iterable_dataset,
    "stream of names": NAMED.to_iterable_dataset,
    "float ids": lambda: ROWS.cast_column("label", Value("float64")),
    "formatted": lambda: ROWS.shuffle(0).filter(lambda row: row["text"]).with_format("torch"),
    "pandas": lambda: ROWS.with_format("pandas"),
    "paragraphs": lambda: ROWS.map(lambda row: {"text": row["text"].split("\n\n")}),
    "lone surrogate": lambda: [row | {"text": row["text"] + "\ud800"} for row in ROWS],
    "transform": lambda: REVERSED.with_transform(lambda rows: rows | {"label": [1 - each for each in rows["label"]]}),
}


@pytest.mark.parametrize("form", DATASET_FORMS)
def test_each_form_of_data_set_gives_the_same_labels(build_trainer, form):
    rows = DATASET_FORMS[form]()
    trainer = build_trainer(rows, rows, max_steps=1, token_budget=16)
    trainer.train()
    assert sorted(trainer.predict(rows).label_ids) == sorted(ROWS["label"])
    assert trainer.predict_parts(ROWS).ngram.argmax(1).tolist() == ROWS["label"]


@pytest.mark.parametrize("row_count", [1, 2])
def test_a_tiny_data_set_trains(build_trainer, row_count):
    trainer = build_trainer(ROWS.take(row_count), ROWS.take(1), token_budget=16)
    trainer.train()
    assert np.isfinite(trainer.predict(ROWS).predictions).all()


def test_multi_label_columns(build_model):
    model = build_model(problem_type="multi_label_classification")
    rows = Dataset.from_dict({"labels": [[0], [], [0, 1]]}, Features(labels=List(ClassLabel(names=LABELS[::-1]))))
    assert read_targets(rows, model).tolist() == [[0, 1], [0, 0], [1, 1]]
    with pytest.raises(ValueError, match="holds 3, but a multi-label target"):
        read_targets(Dataset.from_dict({"labels": [[0, 3]]}), model)


def test_a_plateau_follows_the_loss_under_custom_metrics(build_trainer):
    trainer = build_trainer(lr_scheduler_type="reduce_lr_on_plateau")
    trainer.compute_metrics = lambda prediction: {"custom": 1.0}
    trainer.add_callback(EarlyStoppingCallback())
    trainer.train()
    assert (trainer.args.metric_for_best_model, trainer.lr_scheduler.mode) == ("loss", "min")


def test_a_second_run_can_unfreeze_the_encoder_and_be_shorter(build_trainer):
    trainer = build_trainer(freeze_encoder=True, num_train_epochs=4)
    trainer.train()
    initial = trainer.model.get_input_embeddings().weight.clone()
    trainer.args.freeze_encoder, trainer.args.num_train_epochs, trainer.args.warmup_steps = False, 2, 0
    trainer.train()
    assert trainer.state.best_global_step == 2
    assert not torch.equal(trainer.model.get_input_embeddings().weight, initial)


def test_a_search_trial_sets_the_recipe(build_trainer, build_model, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hp_params", dict)  # It accepts a dict only with wandb installed.
    trainer = build_trainer(num_train_epochs=None)
    trainer.model_init, trainer.hp_search_backend = lambda: build_model(sentence_pooling="mean"), HPSearchBackend.WANDB
    trainer.hp_name, trainer.compute_objective = None, lambda metrics: metrics["eval_loss"]
    trainer._get_output_dir = lambda trial: trainer.args.output_dir  # The default imports wandb.
    trainer.train(trial={"num_train_epochs": 2, "token_budget": 16})
    assert trainer.processing_class.token_budget == 16 and trainer.state.best_global_step == 2


def test_step_intervals_are_honoured_or_refused(build_trainer):
    assert build_trainer().args.logging_strategy == "epoch"
    assert build_trainer(logging_steps=10).args.logging_strategy == "steps"
    with pytest.raises(ValueError, match="save_steps=10 needs"):
        build_trainer(save_steps=10).train()


def test_an_interrupted_run_can_be_evaluated(build_trainer):
    class InterruptCallback(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            raise KeyboardInterrupt

    trainer = build_trainer()
    trainer.add_callback(InterruptCallback)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert "eval_accuracy" in trainer.evaluate()


def test_rows_parsed_under_another_budget_are_selected_again(build_trainer, rule_processor):
    wide = copy(rule_processor)
    wide.token_budget = 1000
    parsed = ROWS.map(wide, input_columns="text", batched=True)
    trainer = build_trainer(parsed, parsed, token_budget=16)
    trainer.train()
    np.testing.assert_allclose(trainer.validation_logits.network, trainer.predict_parts(ROWS).network, atol=1e-5)
    with pytest.raises(ValueError, match="needs a text column"):
        build_trainer(ROWS, parsed.remove_columns(["text", "ngram_ids"]), token_budget=16).train()


def test_the_feature_cache_is_never_pushed(build_trainer, tmp_path):
    trainer = build_trainer(cache_dir=str(tmp_path / "cache"))
    trainer.args.push_to_hub, trainer.hub_model_id = True, "owner/name"
    trainer.save_model = None  # An unguarded push would fail here, before any request.
    for method in (trainer.train, trainer.push_to_hub):
        with pytest.raises(ValueError, match="would publish parses"):
            method()
