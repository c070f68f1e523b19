"""One training run: from a corpus to a saved model with its card."""

import logging
import sys
from contextlib import nullcontext, redirect_stdout
from copy import copy
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list, wait_for_everyone
from datasets import Dataset
from transformers import set_seed
from transformers.trainer import TRAINING_ARGS_NAME

from ..command_flags import BOOLEANS
from ..configuration_graphtree import UNFITTED, GraphTreeConfig
from ..data.corpus import Corpus
from ..data.splits import Split
from ..inference.training_data import UNKNOWN_DIGESTS, compute_data_digests
from .arguments import GraphTreeArguments
from .checkpoints import manage_checkpoints
from .hub_upload import prepare_repository, upload_model
from .model_card import model_card
from .model_setup import Settings, build_new_model, check_corpus, load_trained_model, merge_labels, set_task
from .output_directory import OutputDirectory
from .run_arguments import check_run_arguments
from .run_identity import RunIdentity, build_run_identity, get_config_settings
from .summary import RunSummary, Scores, build_summary, describe_budget
from .trainer import GraphTreeTrainer

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "FacebookAI/roberta-base"
DEFAULT_TOKEN_BUDGET = 1024
CONTINUED_TRAINING_NOTE = (
    "Training continued from an earlier model. If that model was trained on any of these validation or test "
    "documents, they are not held out."
)


def resolve_token_budget(token_budget: int | None, config: Settings) -> int:
    """Return the budget of a new model, or 0 for none. Without the n-gram head, the default is none."""
    if token_budget is not None:
        return token_budget
    return DEFAULT_TOKEN_BUDGET if config.get("use_ngram_head", GraphTreeConfig().use_ngram_head) else 0


def convert_split(split: Split) -> Dataset:
    """Return `split` as a data set in memory."""
    return Dataset.from_dict({"text": split.texts, "labels": split.targets})


def record_training_data(model: Any, corpus: Corpus, previous_digests: dict | None = None) -> None:
    """Store the digests by which `evaluate` recognises the training data. The trainer resets them."""
    train_texts, validation_texts = (corpus.splits[name].texts for name in ("train", "validation"))
    model.config.training_data_digests = compute_data_digests(train_texts, validation_texts, previous_digests)


class TrainingRun:
    """A run's model, processor and corpus. The constructor checks them and writes nothing. See `train`."""

    def __init__(
        self,
        corpus: Corpus,
        args: GraphTreeArguments,
        encoder: str = DEFAULT_ENCODER,
        overwrite: bool = False,
        processor_settings: Settings | None = None,
        from_checkpoint: str | Path | None = None,
        **config: Any,
    ) -> None:
        check_run_arguments(args)
        if fitted_names := sorted(config.keys() & UNFITTED):
            raise ValueError(f"Training fits {', '.join(fitted_names)}, so a given value would be lost. Remove it.")
        if args.do_predict and "test" not in corpus.splits:
            raise ValueError(f"do_predict=True, but {corpus.name} has no labelled test split. Remove it.")
        if from_checkpoint and encoder != DEFAULT_ENCODER:
            raise ValueError(f"from_checkpoint={from_checkpoint} brings its own encoder. Remove encoder={encoder}.")
        self.args, self.output = args, OutputDirectory(args.output_dir, overwrite)
        self.output.check()
        self.corpus, self.from_checkpoint = corpus.hold_out_validation(args.seed), from_checkpoint
        self.previous_digests = None

        settings = dict(processor_settings or {})
        if args.token_budget is not None:
            settings["token_budget"] = args.token_budget
        set_seed(args.seed)
        if from_checkpoint:
            self.model, self.processor = load_trained_model(str(from_checkpoint), config, settings)
            self.previous_digests = self.model.config.training_data_digests or dict(UNKNOWN_DIGESTS)
            self.corpus = merge_labels(self.corpus, self.model.config)
            set_task(self.model, self.processor, self.corpus.task, config)
        else:
            settings.setdefault("token_budget", resolve_token_budget(None, config))
            self.model, self.processor = build_new_model(corpus.task, encoder, config, settings)
        if args.use_cpu:
            self.processor.parser_device = "cpu"
        check_corpus(self.corpus, self.processor, self.model.config.encoder_name or encoder)
        self.identity = self._build_identity(str(from_checkpoint or encoder), config)

    def _build_identity(self, source: str, config: Settings) -> RunIdentity:
        source = str(Path(source).resolve()) if Path(source).exists() else source
        settings = get_config_settings(self.model.config) | config
        settings |= {"from_checkpoint" if self.from_checkpoint else "encoder": source}
        settings |= {"token_budget": self.processor.token_budget or 0, "parsers_digest": self.processor.parser_digests}
        return build_run_identity(self.corpus, self.args, settings)

    def execute(self) -> RunSummary:
        """Train or resume, save the model, and push it if `args.push_to_hub` is set."""
        args, output, is_main_process = self.args, self.output, self.args.process_index == 0
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in self.corpus.splits.items())
        logger.info(f"Task: {self.corpus.task}\nDocuments: {sizes}")
        logger.info(f"Token budget: {describe_budget(self.processor.token_budget)}")
        with output.lock() if is_main_process else nullcontext():
            state, repository = None, None
            if is_main_process:
                requested = args.resume_from_checkpoint
                state = output.find_resume_state(self.identity, BOOLEANS.get(str(requested).lower(), requested))
                repository = prepare_repository(args) if args.push_to_hub else None
            (state,) = broadcast_object_list([state])
            summary = state if isinstance(state, RunSummary) else self._train_and_stage(state, repository)
            if is_main_process:
                file_names = output.install_staged_model()
                if repository:
                    upload_model(args, repository, file_names)
                output.finish()
        wait_for_everyone()
        logger.info(f"\n{summary.format_text()}")
        return summary

    def _train_and_stage(self, checkpoint: Path | None, repository: str | None) -> RunSummary:
        args = copy(self.args)
        args.output_dir, args.resume_from_checkpoint = str(self.output.work_directory), None
        args.cache_dir = args.cache_dir or str(self.output.feature_directory)
        args.push_to_hub, args.hub_token = False, None  # Each checkpoint stores the arguments.
        datasets = {name: convert_split(split) for name, split in self.corpus.splits.items()}
        trainer = GraphTreeTrainer(
            self.model, args, None, datasets["train"], datasets["validation"], processing_class=self.processor
        )
        manage_checkpoints(trainer, self.identity)
        if checkpoint:
            logger.info(f"Resuming from {checkpoint}")
        with redirect_stdout(sys.stderr):  # Trainer prints its logs.
            trainer.train(str(checkpoint) if checkpoint else None)
            assert trainer.validation_logits is not None
            part_scores = {"validation": trainer.score_parts(trainer.validation_logits)}
            if "test" in datasets:
                part_scores["test"] = trainer.score_parts(trainer.predict_parts(datasets["test"]))
        notes = [CONTINUED_TRAINING_NOTE] if self.from_checkpoint else []
        summary = build_summary(self.corpus, self.processor.token_budget, part_scores, notes)
        record_training_data(self.model, self.corpus, self.previous_digests)
        self._stage_model(trainer, summary, repository)
        return summary

    def _stage_model(self, trainer: GraphTreeTrainer, summary: RunSummary, repository: str | None) -> None:
        directory, path = self.output.staging_directory, self.output.path
        if trainer.is_world_process_zero():
            self.output.clear_staging_directory()
        if trainer.is_fsdp_enabled:
            trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        trainer.save_model(str(directory))  # Every process takes part, since the weights may be sharded.
        wait_for_everyone()
        if trainer.is_world_process_zero():
            (directory / TRAINING_ARGS_NAME).unlink(missing_ok=True)
            # A card may be published, so it names no absolute path.
            name = repository or self.args.hub_model_id or (path.name if path.is_absolute() else path.as_posix())
            card = model_card(
                self.model, self.processor, name, self.corpus.name, summary.scores, trainer.args, summary=summary
            )
            card.save(directory / "README.md")
            self.output.commit_staged_model(self.identity, summary)


def train(
    corpus: Corpus,
    args: GraphTreeArguments,
    encoder: str = DEFAULT_ENCODER,
    overwrite: bool = False,
    processor_settings: Settings | None = None,
    from_checkpoint: str | Path | None = None,
    **config: Any,
) -> Scores:
    """Train a model and save it, with its processor and a model card, in `args.output_dir`.

    A run that was interrupted there resumes.

    Args:
        overwrite: Replace a model, or discard another unfinished run, in `args.output_dir`.
        processor_settings: For `GraphTreeProcessor.from_encoder_pretrained`.
        from_checkpoint: The directory or Hub id of a trained model to continue from, instead of `encoder`.
        config: Any `GraphTreeConfig` field that training does not fit.

    Returns:
        The scores on validation and, if the corpus has one, on test.
    """
    return TrainingRun(corpus, args, encoder, overwrite, processor_settings, from_checkpoint, **config).execute().scores
