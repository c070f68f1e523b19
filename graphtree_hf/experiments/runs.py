"""One system on one corpus with one seed: train it, make every choice on validation, and score it."""

import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import set_seed

from ..configuration_graphtree import GraphTreeConfig
from ..data.corpus import Corpus
from ..problem_types import MULTI_LABEL
from ..training import GraphTreeArguments, GraphTreeTrainer, model_card
from ..training.calibration import Calibration, fit_thresholds, score_logits
from ..training.checkpoints import find_last_checkpoint, manage_checkpoints
from ..training.model_setup import build_new_model, check_corpus
from ..training.run import convert_split, record_training_data, resolve_token_budget
from ..training.run_arguments import build_run_arguments
from ..training.run_identity import (
    CONFIG_FIELDS,
    RunIdentity,
    build_run_identity,
    get_config_settings,
    hash_run_identity,
)
from ..training.summary import build_summary
from . import baselines, graphtree_systems
from .splits import sample_split
from .systems import BASELINES, VARIANTS, Settings, parse_system

TIMED_DOCUMENT_COUNT = 64
WINDOW_FIELDS = {"window_size", "sentence_windows"}


class Run(NamedTuple):
    name: str
    """The system's name, without its changed settings."""
    corpus: Corpus
    config: Settings
    args: GraphTreeArguments
    identity: RunIdentity


class RunOutput(NamedTuple):
    result: dict[str, Any]
    """For the run's JSON file."""
    logits: dict[str, np.ndarray]
    """By `SPLIT_PART`."""


@dataclass(frozen=True)
class Runner:
    """The settings that all runs of an experiment share."""

    encoder: str
    config: Settings
    training_flags: dict[str, list[str]]
    work_directory: Path
    searches_threshold: bool = False

    def plan_run(self, system: str, corpus: Corpus, seed: int) -> Run:
        """Resolve and check a run's settings. Its identity covers the model's defaults, which a release may change."""
        name, changes = parse_system(system)
        overrides = {each.name: changes.pop(each.name) for each in fields(GraphTreeArguments) if each.name in changes}
        args = build_run_arguments(self.training_flags, seed=seed, output_dir=str(self.work_directory), **overrides)
        args.cache_dir = args.cache_dir or str(self.work_directory / "cache")
        config = self.config | changes
        if name in VARIANTS:
            valid_names = set(CONFIG_FIELDS)
        else:
            valid_names = WINDOW_FIELDS if name in ("cut", "chunks") and args.freeze_encoder else set()
            config = {key: value for key, value in config.items() if key in valid_names}
            changes |= {key: overrides[key] for key in overrides.keys() & {"token_budget"}}
        if invalid_names := (changes | config).keys() - valid_names:
            raise ValueError(f"{name} has no setting {', '.join(sorted(invalid_names))}.")
        args.token_budget = resolve_token_budget(args.token_budget, config) if name in VARIANTS else 0
        if name == "first-tokens" and not args.token_budget:
            raise ValueError(f"{system} needs a token budget. Pass first-tokens+token_budget=N.")
        defaults = get_config_settings(GraphTreeConfig(problem_type=corpus.task.problem_type))
        settings: Settings = {"system": name, "encoder": self.encoder}
        settings |= {key: value for key, value in defaults.items() if key in valid_names} | config
        settings["search_threshold"] = self.searches_threshold and name in VARIANTS
        identity = build_run_identity(corpus, args, settings)
        args.output_dir = str(self.work_directory.resolve() / "checkpoints" / hash_run_identity(identity))
        return Run(name, corpus, config, args, identity)

    def execute_run(self, run: Run, card_path: Path | None, model_directory: Path | None) -> RunOutput:
        set_seed(run.args.seed)
        if run.name in VARIANTS:
            return self._run_graphtree(run, card_path, model_directory)
        logits, task = self._fit_baseline(run), run.corpus.task.problem_type
        targets = {name: split.targets for name, split in run.corpus.splits.items()}
        thresholds = fit_thresholds(logits["validation"], targets["validation"]) if task == MULTI_LABEL else None
        scores = {name: score_logits(values, targets[name], task, thresholds) for name, values in logits.items()}
        return RunOutput(scores, {f"{name}_logits": values for name, values in logits.items()})

    def _fit_baseline(self, run: Run) -> baselines.Logits:
        if run.name == "tfidf":
            return baselines.fit_word_svm(run.corpus, run.args.seed)
        if run.name == "ngram-svm":
            return baselines.fit_token_svm(run.corpus, self.encoder, run.args.seed)
        if run.name not in BASELINES:
            return baselines.fine_tune_classifier(run.corpus, run.name, run.args, run.identity)
        if run.args.freeze_encoder:
            trainer = self._build_trainer(run)
            datasets = graphtree_systems.build_datasets(run.corpus, trainer)
            encoded = {name: trainer.encode_dataset(dataset) for name, dataset in datasets.items()}
            return baselines.fit_mean_vector_classifier(run.corpus, encoded, run.name == "cut")
        return baselines.fine_tune_classifier(
            run.corpus, self.encoder, run.args, run.identity, baselines.CHUNK_LENGTH, run.name == "chunks"
        )

    def _build_trainer(self, run: Run) -> GraphTreeTrainer:
        model, processor = build_new_model(run.corpus.task, self.encoder, run.config, {})
        check_corpus(run.corpus, processor, self.encoder)
        if run.args.use_cpu:
            processor.parser_device = "cpu"
        trainer_class = graphtree_systems.FirstTokensTrainer if run.name == "first-tokens" else GraphTreeTrainer
        validation = convert_split(run.corpus.splits["validation"])
        return trainer_class(model, run.args, eval_dataset=validation, processing_class=processor)

    def _run_graphtree(self, run: Run, card_path: Path | None, model_directory: Path | None) -> RunOutput:
        trainer, corpus = self._build_trainer(run), run.corpus
        model, processor = trainer.classifier_model, trainer.processing_class
        datasets = graphtree_systems.build_datasets(corpus, trainer)
        trainer.train_dataset, trainer.eval_dataset = datasets["train"], datasets["validation"]
        manage_checkpoints(trainer, run.identity)
        if run.name == "paper-recipe":
            trainer.add_callback(graphtree_systems.PreviousScoreCallback)
        checkpoint, start_time = find_last_checkpoint(Path(run.args.output_dir)), time.perf_counter()
        training_output = trainer.train(str(checkpoint) if checkpoint else None)
        train_seconds = training_output.metrics["train_runtime"]
        result: dict[str, Any] = {
            "train_seconds": round(train_seconds, 1),
            "preparation_seconds": round(time.perf_counter() - start_time - train_seconds, 1),
        }
        if checkpoint:  # The times cover only the end of the run.
            result = {}
        if run.name == "paper-recipe" or self.searches_threshold:
            percentages = graphtree_systems.THRESHOLD_PERCENTAGES
            if not self.searches_threshold:
                percentages = graphtree_systems.PAPER_THRESHOLD_PERCENTAGES
            search = graphtree_systems.fit_selection_threshold(trainer, datasets["validation"], percentages)
            result["threshold_search"] = search

        assert trainer.validation_logits is not None
        parts = {"validation": trainer.validation_logits}
        if "test" in datasets:
            parts["test"] = trainer.predict_parts(datasets["test"])
        part_scores = {name: trainer.score_parts(each) for name, each in parts.items()}
        summary, config = build_summary(corpus, processor.token_budget, part_scores), model.config
        timed_texts = sample_split(corpus.splits[[*parts][-1]], TIMED_DOCUMENT_COUNT).texts
        result |= graphtree_systems.measure_prediction(trainer, timed_texts) | {
            "token_budget": processor.token_budget,
            "threshold": config.selection_threshold,
            "epochs": trainer.args.num_train_epochs,
            "learning_rate": trainer.args.learning_rate,
            "network_weight": config.network_weight,
            "ngram_weight": config.ngram_weight,
        }
        if model_directory:
            name = model_directory.as_posix()
            card = model_card(model, processor, name, corpus.name, summary.scores, trainer.args, summary=summary)
            record_training_data(model, corpus)
            model.save_pretrained(model_directory)
            processor.save_pretrained(model_directory)
            card.save(model_directory / "README.md")
            if card_path:
                card.save(card_path)

        calibration = Calibration(config.network_weight, config.ngram_weight, config.logit_bias)
        logits: dict[str, np.ndarray] = {}
        for split, each in parts.items():
            arrays = {"network": each.network, "ngram": each.ngram, "logits": calibration.combine_logits(each)}
            logits |= {f"{split}_{part}": values for part, values in arrays.items() if values is not None}
        return RunOutput(summary.scores | {"part_scores": part_scores} | result, logits)
