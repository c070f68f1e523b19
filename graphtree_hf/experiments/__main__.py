"""Train and score systems on one corpus, with several seeds or by cross-validation.

Each run writes OUTPUT/NAME/SYSTEM-RUN.json. A repeated command skips the finished runs and resumes an interrupted one.
Several commands can share OUTPUT and WORK at once. The flags of `graphtree train --help-training` work too.
"""

import argparse
import json
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from ..atomic_files import write_atomically
from ..command_flags import add_training_flags, parse_integer, parse_setting
from ..data.corpus import SPLIT_ORDER, Corpus, load_corpus
from ..problem_types import REGRESSION
from ..training.checkpoints import remove_files
from ..training.run import DEFAULT_ENCODER
from ..training.run_arguments import build_run_arguments, check_run_arguments
from ..training.run_identity import hash_run_identity
from . import comparisons, figures, report
from .corpora import READERS, load_public_corpus
from .runs import Run, Runner
from .splits import add_shared_pool, sample_corpus, split_into_folds
from .systems import BASELINES, VARIANTS

TEST_FOLD_COUNT = 10
"""A corpus without a test split is tested on one of this many folds."""


class Job(NamedTuple):
    """A run, and where its outputs go."""

    system: str
    run: Run
    result_path: Path
    logits_path: Path
    card_path: Path | None
    model_directory: Path | None


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m graphtree_hf.experiments", description=__doc__, allow_abbrev=False)
    add_training_flags(parser, data_help="anything that `graphtree train` reads; omit it to report only")
    add = parser.add_argument
    add("--corpus", choices=list(READERS), help="read DATA as this corpus's public source")
    add("--name", help="of the experiment (default: the corpus's)")
    add("--output", type=Path, default=Path("results"))
    add("--work", type=Path, default=Path("runs/experiments"), help="for checkpoints, parses, vectors and logits")
    systems = f"{', '.join([*VARIANTS, *BASELINES])}, or a Hub id; SYSTEM+NAME=VALUE changes one of its settings"
    add("--systems", nargs="+", default=["graphtree", *BASELINES], help=systems)
    add("--encoder", default=DEFAULT_ENCODER)
    add("--set", type=parse_setting, action="append", default=[], metavar="NAME=VALUE", help="a config field")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    fold_help = "stratified cross-validation over all splits, with the first seed"
    add("--folds", type=partial(parse_integer, minimum=2), metavar="N", help=fold_help)
    for split in SPLIT_ORDER:
        add(f"--max-{split}", type=parse_integer, metavar="N", help=f"use a fixed random sample of {split}")
    add("--search-threshold", action="store_true", help="choose τ on validation, after training")
    add("--validation-only", action="store_true", help="for tuning: do not score test")
    add("--save-models", type=Path, metavar="DIR", help="keep each Graph-Tree model in DIR/NAME/SYSTEM-RUN")
    add("--cards", type=Path, metavar="DIR", help="write the model card of graphtree's first run to DIR/NAME.md")
    page_help = "a Markdown page whose tables to fill; repeatable, and the figures go beside the first"
    add("--page", type=Path, action="append", metavar="PAGE", help=page_help)
    return parser


def split_corpus(corpus: Corpus, args: argparse.Namespace) -> dict[str, tuple[Corpus, int]]:
    """Return the corpus and the seed of each run of a system, by run name."""

    def select_documents(corpus: Corpus) -> Corpus:
        splits = {name: split for name, split in corpus.splits.items() if name != "test" or not args.validation_only}
        return sample_corpus(replace(corpus, splits=splits), {name: getattr(args, f"max_{name}") for name in splits})

    if args.folds:
        folds = add_shared_pool(list(map(select_documents, split_into_folds(corpus, args.folds))))
        return {f"fold{index}": (fold, args.seeds[0]) for index, fold in enumerate(folds)}
    has_own_validation = args.validation_only and "validation" in corpus.splits
    if "test" not in corpus.splits and not has_own_validation:
        corpus = next(split_into_folds(corpus, TEST_FOLD_COUNT))
    corpus = select_documents(corpus.hold_out_validation())
    return {f"seed{seed}": (corpus, seed) for seed in args.seeds}


def plan_jobs(runner: Runner, corpus: Corpus, name: str, args: argparse.Namespace) -> list[Job]:
    jobs, corpora = [], split_corpus(corpus, args)
    for system in args.systems:
        for index, (run_name, (run_corpus, seed)) in enumerate(corpora.items()):
            run = runner.plan_run(system, run_corpus, seed)
            path = Path(name, f"{system.strip('/').replace('/', '--')}-{run_name}")
            card_path = args.cards / f"{name}.md" if args.cards and system == "graphtree" and not index else None
            # A card's snippet loads its model, so that model is always saved.
            models_root = args.save_models or (args.work / "models" if card_path else None)
            model_directory = models_root / path if models_root and run.name in VARIANTS else None
            paths = args.output / f"{path}.json", args.work / "logits" / f"{path}.npz", card_path, model_directory
            jobs.append(Job(system, run, *paths))
    return jobs


def is_finished(job: Job) -> bool:
    if not job.result_path.exists():
        return False
    if json.loads(job.result_path.read_bytes())["identity"] != hash_run_identity(job.run.identity):
        raise FileExistsError(
            f"{job.result_path} is a run with other data or settings. Delete it, or pass another --name."
        )
    return not job.model_directory or (job.model_directory / "README.md").exists()  # The card is saved last.


def execute_job(runner: Runner, job: Job, command: str) -> None:
    run, start_time = job.run, time.perf_counter()
    with redirect_stdout(sys.stderr):  # Trainer prints its logs.
        result, arrays = runner.execute_run(run, job.card_path, job.model_directory)
    splits = run.corpus.splits
    result |= {
        "system": job.system,
        "seed": run.args.seed,
        "encoder": runner.encoder,
        "frozen": run.args.freeze_encoder,
        "problem_type": run.corpus.task.problem_type,
        "sizes": {name: len(splits[name]) for name in SPLIT_ORDER if name in splits},
        "seconds": round(time.perf_counter() - start_time, 1),
        "identity": hash_run_identity(run.identity),
        "command": command,
    }
    arrays["label_names"] = np.array(run.corpus.task.names)
    for name in splits.keys() - {"train"}:
        arrays |= {f"{name}_targets": splits[name].targets, f"{name}_ids": np.array(list(map(str, splits[name].ids)))}
    with write_atomically(job.logits_path) as path:
        np.savez_compressed(path, allow_pickle=False, **arrays)
    with write_atomically(job.result_path) as path:
        path.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    remove_files(Path(run.args.output_dir), ["checkpoint-*"])


def execute_jobs(runner: Runner, jobs: list[Job], command: str) -> None:
    """Execute each job that no other process holds, and then wait for the rest."""
    pending = [job for job in jobs if not is_finished(job)]
    for timeout in (0, -1):
        for job in list(pending):
            for path in (job.result_path, job.logits_path):
                path.parent.mkdir(parents=True, exist_ok=True)
            # Runs with equal settings and different names share a checkpoint directory, hence the second lock.
            result_lock = FileLock(job.logits_path.with_suffix(".lock"), timeout)
            checkpoint_lock = FileLock(f"{job.run.args.output_dir}.lock", timeout)
            try:
                with result_lock, checkpoint_lock:
                    if not is_finished(job):
                        execute_job(runner, job, command)
            except Timeout:
                continue
            pending = [other for other in pending if other is not job]


def run_experiment(args: argparse.Namespace, command: str) -> None:
    for name in ("seed", "push_to_hub", "resume_from_checkpoint"):
        if name in args.training_flags:
            raise ValueError(
                f"Experiments do not support {name}. " + ("Pass --seeds." if name == "seed" else "Remove it.")
            )
    check_run_arguments(build_run_arguments(args.training_flags, output_dir=str(args.work)))
    if args.corpus:
        corpus = load_public_corpus(args.corpus, args.data)
    else:
        corpus = load_corpus(args.data, allow_unseen_labels=True, keep_overlaps_in="test")
    if corpus.task.problem_type == REGRESSION:
        raise ValueError(f"{args.data} is a regression task, and the experiments compare classifiers.")
    name = args.name or corpus.name.split("/")[-1]
    runner = Runner(args.encoder, dict(args.set), args.training_flags, args.work, args.search_threshold)
    execute_jobs(runner, plan_jobs(runner, corpus, name, args), command)
    print(report.format_experiment(report.read_runs(args.output)[name]))


def main(argv: Sequence[str]) -> None:
    parser = build_parser()
    args = parser.parse_args(argv)
    if not args.data and not args.page:
        parser.error("pass DATA to run an experiment, or --page to report the finished ones")
    if args.cards and "graphtree" not in args.systems:
        parser.error("--cards writes the card of the system graphtree. Add it to --systems, or remove --cards")
    if args.data:
        run_experiment(args, f"python -m graphtree_hf.experiments {shlex.join(argv)}")
    if args.page:
        experiments = report.read_runs(args.output)
        for page in args.page:
            comparisons.write_page(page, experiments)
        figures.plot_selection_by_third(experiments, args.page[0].with_name("kept.png"))
        figures.plot_budgets(experiments, args.page[0].with_name("budgets.png"))


if __name__ == "__main__":
    main(sys.argv[1:])
