"""Read the runs' JSON files, and format the tables of one experiment."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, stdev
from typing import Any, TypeVar

from ..inference.metrics import MAIN_METRIC
from .systems import BASELINES, VARIANTS, parse_system

Runs = list[dict[str, Any]]
Experiments = dict[str, dict[str, Runs]]
"""By experiment and system."""
Row = TypeVar("Row")

PER_PROCESS_FLAGS = re.compile(r" --(systems|seeds|cards|page|work|save-models|cache-dir)( (?!--)\S+)+")
"""The flags that choose which runs a command executes, or where it puts by-products."""


def read_runs(directory: Path) -> Experiments:
    experiments: Experiments = {}
    for path in sorted(directory.glob("*/[!.]*.json")):  # A hidden file is one that another process is writing.
        run = json.loads(path.read_bytes())
        experiments.setdefault(path.parent.name, {}).setdefault(run["system"], []).append(run)
    return experiments


def get_scored_split(run: dict[str, Any]) -> str:
    return "test" if "test" in run else "validation"


def get_main_score(run: dict[str, Any], split: str, part: str | None = None) -> float:
    """Return the accuracy or the micro-F1 of the whole model, or of one `part` of a Graph-Tree model."""
    return (run["part_scores"][split][part] if part else run[split])[MAIN_METRIC[run["problem_type"]]]


def compute_prediction_milliseconds(run: dict[str, Any]) -> float | None:
    """Return the time for each document, or `None` for a baseline."""
    return 1000 * run["prediction_seconds"] / run["prediction_document_count"] if "prediction_seconds" in run else None


def format_percentage(values: Iterable[float | None]) -> str:
    """Format the mean and the standard deviation of those `values` that exist."""
    if not (numbers := [100 * value for value in values if value is not None]):
        return ""
    return f"{mean(numbers):.1f}" + (f" ± {stdev(numbers):.1f}" if len(numbers) > 1 else "")


def format_mean(values: Iterable[float | None]) -> str:
    numbers = [value for value in values if value is not None]
    return f"{mean(numbers):,.0f}" if numbers else ""


def format_table(row_title: str, rows: dict[str, Row], columns: dict[str, Callable[[Row], str]]) -> list[str]:
    """Return the lines of a table, leaving out empty columns."""
    cells = {title: [format_cell(row) for row in rows.values()] for title, format_cell in columns.items()}
    cells = {row_title: list(rows)} | {title: each for title, each in cells.items() if any(each)}
    header, *lines = (f"| {' | '.join(row)} |" for row in [list(cells), *zip(*cells.values(), strict=True)])
    return ["", header, "|---" * len(cells) + "|", *lines]


def _format_table(systems: dict[str, Runs], columns: dict[str, Callable[[Runs], str]]) -> list[str]:
    return format_table("System", {f"`{system}`": runs for system, runs in systems.items()}, columns)


def _format_score_table(systems: dict[str, Runs], split: str) -> list[str]:
    def format_metric(name: str) -> Callable[[Runs], str]:
        return lambda runs: format_percentage(run[split].get(name) for run in runs)

    def format_part(part: str) -> Callable[[Runs], str]:
        return lambda runs: format_percentage(
            get_main_score(run, split, part) for run in runs if "combined" in run.get("part_scores", {}).get(split, {})
        )

    return _format_table(
        systems,
        {
            "Runs": lambda runs: str(len(runs)),
            "Accuracy": format_metric("accuracy"),
            "Micro-F1": format_metric("micro_f1"),
            "Macro-F1": format_metric("macro_f1"),
            "N-gram head alone": format_part("ngram_head"),
            "Network alone": format_part("network"),
            "Calibration error": format_metric("calibration_error"),
        },
    )


def _format_cost_table(systems: dict[str, Runs]) -> list[str]:
    return _format_table(
        systems,
        {
            "Token budget": lambda runs: format_mean(run.get("token_budget") for run in runs),
            "Sentences kept": lambda runs: format_percentage(run.get("kept") for run in runs),
            "Whole run, s": lambda runs: format_mean(run["seconds"] for run in runs),
            "Training, s": lambda runs: format_mean(run.get("train_seconds") for run in runs),
            "Prediction, ms a document": lambda runs: format_mean(map(compute_prediction_milliseconds, runs)),
        },
    )


def _format_threshold_table(systems: dict[str, Runs]) -> list[str]:
    """Show the validation score at every quarter of the range of τ, and the τ that the search chose."""

    def format_score(threshold: float) -> Callable[[Runs], str]:
        return lambda runs: format_percentage(run["threshold_search"].get(str(threshold)) for run in runs)

    searched = {system: runs for system, runs in systems.items() if all("threshold_search" in run for run in runs)}
    columns = {f"τ = {step / 4:g}": format_score(step / 4) for step in range(5)}
    columns["Chosen τ"] = lambda runs: ", ".join(f"{run['threshold']:g}" for run in runs)
    return _format_table(searched, columns) if searched else []


def merge_commands(systems: dict[str, Runs]) -> list[str]:
    """Return the fewest commands that reproduce these runs."""
    systems_by_command = defaultdict(list)
    for system, runs in systems.items():
        seeds_by_command: dict[str, set[int]] = defaultdict(set)
        for run in runs:
            seeds_by_command[PER_PROCESS_FLAGS.sub("", run["command"])].add(run["seed"])
        for command, seeds in seeds_by_command.items():
            systems_by_command[f"{command} --seeds {' '.join(map(str, sorted(seeds)))}"].append(system)
    return [f"{command} --systems {shlex.join(names)}" for command, names in systems_by_command.items()]


def format_experiment(systems: dict[str, Runs]) -> str:
    """Return one experiment in Markdown: its data, each system's scores and costs, and its commands."""
    names, order = {system: parse_system(system)[0] for system in systems}, [*VARIANTS, *BASELINES]
    ranks = {system: ([*order, name].index(name), system) for system, name in names.items()}
    systems = {system: systems[system] for system in sorted(systems, key=ranks.__getitem__)}
    runs = [run for each in systems.values() for run in each]
    first, split = runs[0], "test" if all("test" in run for run in runs) else "validation"
    sizes = ", ".join(f"{size:,} {name}" for name, size in first["sizes"].items() if name in ("train", *first))
    lines = [f"Documents: {sizes}. Scores are on {split}."]
    if set(names.values()) & {*VARIANTS, "cut", "chunks"}:
        lines.append(f"Encoder: {first['encoder']}, {'frozen' if first['frozen'] else 'fine-tuned'}.")
    lines += [*_format_score_table(systems, split), *_format_cost_table(systems), *_format_threshold_table(systems)]
    return "\n".join([*lines, "", "```sh", *merge_commands(systems), "```"])
