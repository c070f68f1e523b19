"""Tables that compare runs across experiments, and the Markdown pages that hold them."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from ..atomic_files import write_atomically
from .report import (
    Experiments,
    Runs,
    compute_prediction_milliseconds,
    format_experiment,
    format_mean,
    format_percentage,
    format_table,
    get_main_score,
    get_scored_split,
    merge_commands,
)

SECTION_PATTERN = re.compile(r"<!-- (?!end -->)((?:(?!-->).)+?)\s-->(?:(?!<!--).)*?<!-- end -->", re.DOTALL)
FULL_READ_SYSTEM = "graphtree+token_budget=0"
"""Its network is the system `no-ngram-head`: the network's training never involves the n-gram head."""
BASELINE_TITLES = {"ngram-svm": "N-gram SVM", "cut": "First 512 tokens", "chunks": "All chunks averaged"}


def _format_scores(runs: Runs, split: str | None = None, part: str | None = None) -> str:
    return format_percentage(get_main_score(run, split or get_scored_split(run), part) for run in runs)


def format_corpus_table(rows: dict[str, dict[str, Runs]]) -> list[str]:
    """Return a table with a row for each experiment: its `graphtree` runs beside its other systems."""

    def format_sizes(systems: dict[str, Runs]) -> str:
        run = systems["graphtree"][0]
        return f"{run['sizes']['train']:,} / {run['sizes'][get_scored_split(run)]:,} {get_scored_split(run)}"

    def format_baseline(system: str) -> Callable[[dict[str, Runs]], str]:
        return lambda systems: _format_scores(systems.get(system, []))

    hub_ids = {system: system.split("/")[-1] for systems in rows.values() for system in systems if "/" in system}
    columns: dict[str, Callable[[dict[str, Runs]], str]] = {
        "Trained on / scored on": format_sizes,
        "Budget": lambda systems: format_mean(run["token_budget"] for run in systems["graphtree"]),
        "**Graph-Tree**": lambda systems: _format_scores(systems["graphtree"]),
        "The paper's model": lambda systems: _format_scores(
            systems.get("no-ngram-head") or systems.get(FULL_READ_SYSTEM, []), part="network"
        ),
        **{title: format_baseline(system) for system, title in (BASELINE_TITLES | hub_ids).items()},
        "Calibration error": lambda systems: format_percentage(
            run[get_scored_split(run)]["calibration_error"] for run in systems["graphtree"]
        ),
    }
    return format_table("Corpus", rows, columns)


RUN_COLUMNS: dict[str, tuple[str, Callable[[Runs], str]]] = {
    "validation": ("Validation score", lambda runs: _format_scores(runs, "validation")),
    "test": ("Test score", lambda runs: _format_scores(runs, "test")),
    "validation-network": ("Network alone, validation", lambda runs: _format_scores(runs, "validation", "network")),
    "test-network": ("Network alone, test", lambda runs: _format_scores(runs, "test", "network")),
    "minutes": ("Whole run, minutes", lambda runs: format_mean(run["seconds"] / 60 for run in runs)),
    "training": ("Training loop, seconds", lambda runs: format_mean(run.get("train_seconds") for run in runs)),
    "prediction": ("Prediction, ms a document", lambda runs: format_mean(map(compute_prediction_milliseconds, runs))),
}


def format_section(directive: str, experiments: Experiments) -> str | None:
    """Return the Markdown for a section's directive (docs/experiments.md), or `None` if it names nothing."""
    if directive in experiments:
        return format_experiment(experiments[directive])
    if directive == "commands":
        commands = [command for systems in experiments.values() for command in merge_commands(systems)]
        return "\n".join(["```sh", *commands, "```"])
    if not re.match(r"(corpora|runs)\s", directive):
        return None
    kind, *arguments = shlex.split(directive)
    targets = dict(argument.rsplit(": ", 1) for argument in arguments if ": " in argument)
    try:
        if kind == "corpora":
            return "\n".join(format_corpus_table({title: experiments[name] for title, name in targets.items()}))
        names = {title: target.split("/", 1) for title, target in targets.items()}
        rows = {title: experiments[name][system] for title, (name, system) in names.items()}
        columns = dict(RUN_COLUMNS[argument] for argument in arguments if ": " not in argument)
        return "\n".join(format_table("Setting", rows, columns))
    except KeyError as error:
        raise ValueError(f"<!-- {directive} -->: {error} is not a finished experiment, system or column.") from None


def fill_sections(text: str, experiments: Experiments) -> str:
    """Replace the content of each `<!-- DIRECTIVE -->` ... `<!-- end -->` section of `text`."""

    def fill_section(section: re.Match[str]) -> str:
        content = format_section(section[1], experiments)
        return section[0] if content is None else f"{section[0].partition('-->')[0]}-->\n{content}\n<!-- end -->"

    return SECTION_PATTERN.sub(fill_section, text)


def write_page(page: Path, experiments: Experiments) -> None:
    text = fill_sections(page.read_text(encoding="utf-8"), experiments)
    with write_atomically(page) as path:
        path.write_text(text, encoding="utf-8")
