"""`GraphTreeTrainer`: a `Trainer` that applies this model's whole training recipe."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset, IterableDataset
from transformers import EvalPrediction, TrainingArguments, set_seed

from ..configuration_graphtree import UNCALIBRATED
from ..inference.decisions import logits_to_scores
from ..inference.metrics import compute_calibration_error
from ..modeling_graphtree import GraphTreeForSequenceClassification
from ..problem_types import REGRESSION
from ..processing_graphtree import GraphTreeProcessor
from ..token_budget import pack_passage_scorer
from .arguments import GraphTreeArguments, get_recipe_value, resolve_training_arguments
from .calibration import (
    Calibration,
    PartLogits,
    check_finite,
    compute_ngram_logits,
    compute_selection_metrics,
    disable_calibration,
    fit_calibration,
    score_logits,
)
from .dataset_columns import (
    convert_to_dataset,
    encode_stream_labels,
    find_label_column,
    is_stream,
    needs_label_encoding,
    read_targets,
)
from .feature_cache import add_parses, add_word_vectors, decode_word_vectors, replace_columns
from .ngram_fitting import NgramFit, fit_ngram_weights
from .optimization import GroupedRateTrainer, compute_balanced_weights, initialize_prior_biases
from .standardization import standardize_inputs

FEATURE_DIRECTORY = "_graphtree_features"
"""In `output_dir`, until training ends. `Trainer` pushes no name that starts with an underscore to the Hub."""
PART_NAMES = {"ngram_head": ("ngram",), "network": ("network",), "combined": ("network", "ngram")}
ORDERED_PREDICTION_ARGUMENTS = {
    "dataloader_drop_last": False,
    "dataloader_in_order": True,
    "eval_do_concat_batches": True,
    "bf16_full_eval": False,  # These two convert the weights in place.
    "fp16_full_eval": False,
}
"""With these, an evaluation loop returns one array with every row in order, and leaves the model unchanged."""


class GraphTreeTrainer(GroupedRateTrainer):
    """A drop-in subclass of `Trainer` for `GraphTreeForSequenceClassification`, with or without PEFT.

    Data sets may be encoded already, or have a `text` column. Labels may be ids or names. `train()`:

    1. fits the n-gram head and, under a token budget, selects the passages of each training document out of fold;
    2. parses, and runs a frozen encoder once;
    3. trains the network with three learning rates, from output biases set to the label frequencies;
    4. weighs the network and the n-gram head on `eval_dataset`, and fits multi-label thresholds.

    Attributes:
        validation_logits: After `train()`, the logits of the model's parts on the validation data.
    """

    args: Any
    compute_metrics: Any
    control: Any
    eval_dataset: Any
    model_init: Any
    optimizer: Any
    train_dataset: Any

    def __init__(self, model: Any = None, args: TrainingArguments | None = None, *others: Any, **kwargs: Any) -> None:
        args = args or GraphTreeArguments()
        super().__init__(model, args, *others, **kwargs)
        if not isinstance(self.processing_class, GraphTreeProcessor):
            raise ValueError("GraphTreeTrainer needs processing_class=processor, a GraphTreeProcessor.")
        self._apply_token_budget()
        self.validation_logits: PartLogits | None = None
        self._frozen_run_optimizer: Any = None
        has_all_logits = args.eval_do_concat_batches and not (args.batch_eval_metrics or args.prediction_loss_only)
        if self.compute_metrics is None and has_all_logits:
            self.compute_metrics = self._compute_default_metrics

    def _apply_token_budget(self) -> None:
        if (token_budget := get_recipe_value(self.args, "token_budget")) is not None:
            self.processing_class.token_budget = token_budget

    @property
    def classifier_model(self) -> GraphTreeForSequenceClassification:
        """The model without its distributed, compiled and PEFT wrappers."""
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        return model.get_base_model() if hasattr(model, "get_base_model") else model

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        """Run the recipe. The arguments are those of `Trainer.train`."""
        if self.train_dataset is None:
            raise ValueError("GraphTreeTrainer.train() needs a train_dataset.")
        if self.args.push_to_hub:
            self._check_cache_is_not_pushed()
        self._clear_eval_dataloaders()
        if self.optimizer is self._frozen_run_optimizer:  # It lacks the encoder's parameters.
            self.optimizer = None
        names = "train_dataset", "eval_dataset", "model_init", "is_in_train"
        with self._restore_attributes(*names), ExitStack() as stack:
            if self.model_init is not None:
                set_seed(self.args.seed)
                self.model = self.model_wrapped = self.call_model_init(trial)
                if self.place_model_on_device:
                    self._move_model_to_device(self.model, self.args.device)
                self.model_init = self.optimizer = self.lr_scheduler = None
            model, sample = self.classifier_model, convert_to_dataset(self.train_dataset)
            targets, is_trained = read_targets(sample, model), bool(model.classifier.bias.any())
            self._resolve_arguments(targets)
            if trial is not None:  # `Trainer.train` would apply the trial's arguments after the data is prepared.
                self._hp_search_setup(trial)
                self._resolve_arguments(targets)
            self._apply_token_budget()
            self._initialize_outputs(targets, is_trained)
            encoder_parameters = [each for each in model.graphtree.encoder.parameters() if each.requires_grad]
            is_frozen = get_recipe_value(self.args, "freeze_encoder") or not encoder_parameters
            if is_frozen and self.is_fsdp_enabled:
                raise ValueError("fsdp shards the encoder, and a frozen encoder does not run in training. Remove fsdp.")
            if is_frozen:
                stack.enter_context(freeze_parameters(encoder_parameters))
                if self.optimizer is None:
                    stack.callback(lambda: setattr(self, "_frozen_run_optimizer", self.optimizer))
            with self.args.main_process_first():
                sample = self._prepare_datasets(sample, targets, is_frozen)
            if is_frozen:
                stack.enter_context(standardize_inputs(model.graphtree.score.projection, sample, is_trained))

            checkpoint = resume_from_checkpoint or self.args.resume_from_checkpoint
            output = super().train(checkpoint, trial, ignore_keys_for_eval)
            self._calibrate(self._get_validation_dataset())
        self.accelerator.wait_for_everyone()
        if self.is_local_process_zero():
            shutil.rmtree(Path(self.args.output_dir, FEATURE_DIRECTORY), ignore_errors=True)
        return output

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        self._check_cache_is_not_pushed()
        return super().push_to_hub(*args, **kwargs)

    def _check_cache_is_not_pushed(self) -> None:
        cache, output = self._get_cache_directory().resolve(), Path(self.args.output_dir).resolve()
        if cache.is_relative_to(output) and not str(cache.relative_to(output)).startswith("_"):
            raise ValueError(
                f"cache_dir={self.args.cache_dir} is inside output_dir={self.args.output_dir}, so a push to the Hub "
                "would publish parses, which reveal the text. Move it elsewhere."
            )

    def _clear_eval_dataloaders(self) -> None:
        """With persistent workers, `Trainer` reuses its last evaluation loader for any data set."""
        self._eval_dataloaders: dict[str, Any] = {}

    @contextmanager
    def _restore_attributes(self, *names: str) -> Iterator[None]:
        values = {name: getattr(self, name) for name in names}
        try:
            yield
        finally:
            for name, value in values.items():
                setattr(self, name, value)

    @contextmanager
    def _override_arguments(self, **changes: Any) -> Iterator[None]:
        with self._restore_attributes("args"):
            self.args = copy(self.args)
            vars(self.args).update(changes)
            yield

    def _get_validation_dataset(self) -> Any:
        """Of several evaluation sets, the first selects the checkpoint and calibrates."""
        return next(iter(self.eval_dataset.values())) if isinstance(self.eval_dataset, dict) else self.eval_dataset

    def _resolve_arguments(self, targets: np.ndarray) -> None:
        """Fill in the defaults that depend on the data, and refuse invalid arguments before any slow work."""
        model, validation = self.classifier_model, self._get_validation_dataset()
        prefix = f"{next(iter(self.eval_dataset))}_" if isinstance(self.eval_dataset, dict) else ""
        has_default_metrics = self.compute_metrics == self._compute_default_metrics
        args = resolve_training_arguments(
            self.args,
            model.config.task,
            None if is_stream(self.train_dataset) else len(targets),
            0 if validation is None else None if is_stream(validation) else len(validation),
            model.graphtree.encoder.num_parameters(),
            prefix,
            has_default_metrics,
        )
        if validation is not None:
            read_targets(convert_to_dataset(validation), model)
        if has_default_metrics and args.metric_for_best_model:
            example = np.zeros((2, model.num_labels)), np.resize(targets, (2, *targets.shape[1:]))
            names = [*compute_selection_metrics(*example, model.config.task), "loss"]
            if not args.metric_for_best_model.endswith(tuple(f"_{name}" for name in names)) and (
                args.metric_for_best_model not in names
            ):
                raise ValueError(f"metric_for_best_model={args.metric_for_best_model!r} is not one of {names}.")
        is_epoch_saving = isinstance(args, GraphTreeArguments) and args.save_strategy == "epoch"
        if is_epoch_saving and args.save_steps != TrainingArguments.save_steps:
            raise ValueError(f'save_steps={args.save_steps} needs save_strategy="steps"; the default is "epoch".')
        if args.label_smoothing_factor and model.config.class_weights is not None:
            raise ValueError("label_smoothing_factor replaces the loss that applies class_weights. Remove one of them.")
        self.args = args

    def _initialize_outputs(self, targets: np.ndarray, is_trained: bool) -> None:
        model = self.classifier_model
        config, changes = model.config, UNCALIBRATED | {"training_data_digests": None}
        if config.class_weights == "balanced":
            changes["class_weights"] = compute_balanced_weights(targets, config.task, config.num_labels)
        if not is_trained and config.task == REGRESSION:
            deviations = targets.std(0, dtype=np.float64)
            changes["target_mean"] = targets.mean(0, dtype=np.float64).tolist()
            changes["target_scale"] = np.where(deviations > 0, deviations, 1).tolist()
        if not is_trained:
            initialize_prior_biases(targets, config.task, model.classifier.bias, model.graphtree.score.selector.bias)
        model.config.update(changes)

    def _prepare_datasets(self, sample: Dataset, targets: np.ndarray, is_frozen: bool) -> Dataset:
        """Fit the n-gram head, replace both data sets with encoded ones, and return the encoded `sample`."""
        model, processor = self.classifier_model, self.processing_class
        selects_passages = "ngram_ids" in processor.model_input_names
        if selects_passages:
            validation = self._get_validation_dataset()
            for dataset in (sample, sample if validation is None else validation):
                if not {"text", "ngram_ids"} & set(next(iter(dataset))):
                    raise ValueError(
                        f"token_budget={processor.token_budget} needs a text column in train_dataset and "
                        "eval_dataset, to select passages from."
                    )
        else:
            sample = self.encode_dataset(sample, self._get_cache_directory())
        ngram_fit = None
        if model.config.use_ngram_head or selects_passages:
            ngram_fit = fit_ngram_weights(sample, targets, model.config, processor)
            model.set_ngram_head(ngram_fit.head if model.config.use_ngram_head else None)
            if selects_passages:
                processor.passage_scorer = pack_passage_scorer(ngram_fit.head)

        def encode(dataset: Any, ngram_fit: NgramFit | None = None) -> Any:
            return self.encode_dataset(dataset, self._get_cache_directory(), is_frozen, ngram_fit)

        sample = encode(sample, ngram_fit if selects_passages else None)
        self.train_dataset = encode(self.train_dataset) if is_stream(self.train_dataset) else sample
        if isinstance(self.eval_dataset, dict):
            self.eval_dataset = {name: encode(dataset) for name, dataset in self.eval_dataset.items()}
        elif self.eval_dataset is not None:
            self.eval_dataset = encode(self.eval_dataset)
        return sample

    def _get_cache_directory(self) -> Path:
        return Path(get_recipe_value(self.args, "cache_dir") or Path(self.args.output_dir, FEATURE_DIRECTORY))

    def encode_dataset(
        self, dataset: Any, directory: Path | None = None, add_vectors: bool = False, ngram_fit: NgramFit | None = None
    ) -> Any:
        """Return `dataset` with the processor's fields and numeric labels.

        Fields that it has are not recomputed, except under a token budget, where they depend on the n-gram head. The
        `text` column is then replaced with the fields of the passages that the current head selects.

        Args:
            directory: The feature cache. By default `args.cache_dir`, or else the result is kept in memory.
            add_vectors: Also run the encoder.
            ngram_fit: Select each row's passages with the head that was fitted without that row.
        """
        model, processor = self.classifier_model, self.processing_class
        if is_stream(dataset):
            return self._encode_stream(dataset) if isinstance(dataset, IterableDataset) else dataset
        dataset = convert_to_dataset(dataset)
        if directory is None and get_recipe_value(self.args, "cache_dir"):
            directory = self._get_cache_directory()
            add_vectors = get_recipe_value(self.args, "freeze_encoder")
        if needs_label_encoding(dataset, model.config):
            labels = Dataset.from_dict({"labels": read_targets(dataset, model)})
            dataset = replace_columns(dataset, [str(find_label_column(dataset))], labels)
        if self._needs_parsing(dataset.column_names):
            processors = [copy(processor) for _ in ngram_fit.fold_heads] if ngram_fit else [processor]
            for fold_processor, head in zip(processors, ngram_fit.fold_heads if ngram_fit else (), strict=False):
                fold_processor.passage_scorer = pack_passage_scorer(head)
            dataset = add_parses(dataset, processors, directory, ngram_fit.folds if ngram_fit else None)
            if processor.token_budget:
                dataset = dataset.remove_columns("text")
        if "word_vectors" in dataset.column_names:
            return dataset.with_transform(decode_word_vectors)
        if not add_vectors:
            return dataset
        if any(len(ids) == 2 for ids in dataset["input_ids"]):
            dataset = dataset.map(processor.fill_empty_documents, batched=True, keep_in_memory=True)
        dtype = torch.bfloat16 if self.args.bf16 else torch.float16 if self.args.fp16 else None
        return add_word_vectors(dataset, model.graphtree, directory, dtype)

    def _needs_parsing(self, columns: Collection[str]) -> bool:
        processor = self.processing_class
        return "text" in columns and bool(processor.token_budget or set(processor.model_input_names) - set(columns))

    def _encode_stream(self, stream: IterableDataset) -> IterableDataset:
        needs_parsing = self._needs_parsing(next(iter(stream)))
        stream = encode_stream_labels(stream, self.classifier_model)
        if not needs_parsing:
            return stream
        batch_size = self.args.train_batch_size
        return stream.map(self.processing_class, input_columns="text", batched=True, batch_size=batch_size)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if self.is_in_train and (eval_dataset is None or isinstance(eval_dataset, str)):
            return super().get_eval_dataloader(eval_dataset)
        dataset = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        dataset = self.eval_dataset if dataset is None else dataset
        self._clear_eval_dataloaders()
        loader = super().get_eval_dataloader(None if dataset is None else self.encode_dataset(dataset))
        self._clear_eval_dataloaders()
        return loader

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        with self._override_arguments(train_sampling_strategy="random"):  # "group_by_length" would shuffle the rows.
            return super().get_test_dataloader(self.encode_dataset(test_dataset))

    def _compute_default_metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        config = self.classifier_model.config
        if self.is_in_train:
            return compute_selection_metrics(prediction.predictions, prediction.label_ids, config.task)
        return score_logits(prediction.predictions, prediction.label_ids, config.task, config.label_thresholds)

    def predict_parts(self, dataset: Any) -> PartLogits:
        """Return the uncalibrated logits of the network and of the n-gram head on a labelled data set."""
        model, dataset = self.classifier_model, self.encode_dataset(convert_to_dataset(dataset))
        with (
            disable_calibration(model),
            self._override_arguments(**ORDERED_PREDICTION_ARGUMENTS),
            self._restore_attributes("compute_metrics", "preprocess_logits_for_metrics"),
        ):
            self.compute_metrics = self.preprocess_logits_for_metrics = None
            loader = self.get_test_dataloader(dataset)
            network_logits = self.evaluation_loop(loader, "Prediction", prediction_loss_only=False).predictions
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, {})  # Closes the bar.
        return PartLogits(network_logits, compute_ngram_logits(model, dataset), read_targets(dataset, model))

    def _calibrate(self, validation_dataset: Any) -> None:
        model = self.classifier_model
        weight = model.classifier.weight.detach()
        check_finite((weight.full_tensor() if hasattr(weight, "full_tensor") else weight).float().cpu().numpy())  # FSDP
        if validation_dataset is not None:
            self.validation_logits = self.predict_parts(validation_dataset)
            model.config.update(asdict(fit_calibration(self.validation_logits, model.config)))
        elif model.ngram_head:
            model.config.update(asdict(Calibration(network_weight=0.5, ngram_weight=0.5)))

    def score_parts(self, parts: PartLogits) -> dict[str, dict[str, float]]:
        """Score the `"ngram_head"` alone, the `"network"` alone and the two `"combined"`, as the model is saved.

        Each is calibrated on the validation data. A model without an n-gram head has only `"network"`.

        Args:
            parts: `validation_logits`, or the result of `predict_parts`.
        """
        if self.validation_logits is None:
            raise ValueError("score_parts needs a finished train() with an eval_dataset.")
        config, scores = self.classifier_model.config, {}
        for name, names in PART_NAMES.items():
            if all(getattr(parts, part) is not None for part in names):
                calibration = fit_calibration(self.validation_logits, config, names)
                logits = calibration.combine_logits(parts)
                scores[name] = score_logits(logits, parts.targets, config.task, calibration.label_thresholds)
                if config.task != REGRESSION:
                    probabilities = logits_to_scores(logits, config.task)
                    error = compute_calibration_error(probabilities, parts.targets, config.task)
                    scores[name]["calibration_error"] = error
        return scores


@contextmanager
def freeze_parameters(parameters: list[torch.nn.Parameter]) -> Iterator[None]:
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
