"""The figures of a results page."""

from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from ..atomic_files import write_atomically
from .report import Experiments, Runs, compute_prediction_milliseconds, get_main_score
from .systems import parse_system

SELECTION_TITLES = {"graphtree": "Passages that the n-gram head selects", "first-tokens": "The first N tokens"}


def _save_figure(figure: Figure, picture: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with write_atomically(picture) as path:
        figure.savefig(path, dpi=110)


def plot_selection_by_third(experiments: Experiments, picture: Path) -> None:
    """Plot the paper's Figure 3: the fraction of sentences selected in each third of what the network reads."""
    runs = {name: systems["graphtree"] for name, systems in experiments.items() if "graphtree" in systems}
    runs = {name: each for name, each in runs.items() if "test" in each[0]} or runs
    figure = Figure(figsize=(2.5 + 1.3 * len(runs), 3), layout="constrained")
    axes = figure.subplots()
    for third, name in enumerate(("first third", "middle third", "last third")):
        percentages = [100 * mean(run["kept_by_third"][third] for run in each) for each in runs.values()]
        axes.bar([index + (third - 1) / 4 for index in range(len(runs))], percentages, 1 / 4, label=name)
    axes.set_xticks(range(len(runs)), [name.replace("-", "-\n") for name in runs])
    axes.set(ylabel="Sentences kept, %", ylim=(0, 100))
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    _save_figure(figure, picture)


def _collect_budget_runs(systems: dict[str, Runs], name: str) -> list[Runs]:
    """Return the runs of system `name` for each token budget, in ascending order, with the full read last."""
    parsed = {system: parse_system(system) for system in systems}
    selected = [
        system for system, (base, changes) in parsed.items() if base == name and set(changes) <= {"token_budget"}
    ]
    return sorted((systems[system] for system in selected), key=lambda runs: runs[0]["token_budget"] or float("inf"))


def plot_budgets(experiments: Experiments, picture: Path) -> None:
    """Plot validation score against prediction time, for each experiment that has `first-tokens` runs, if any."""
    compared = {name: systems for name, systems in experiments.items() if _collect_budget_runs(systems, "first-tokens")}
    if not compared:
        return
    figure = Figure(figsize=(8, 0.4 + 3 * len(compared)), layout="constrained")
    grid = figure.subplots(len(compared), 2, sharey="row", squeeze=False)
    for row, (experiment, systems) in zip(grid, compared.items(), strict=True):
        for axes, (part, part_title) in zip(
            row, {None: "whole model", "network": "network alone"}.items(), strict=True
        ):
            for name, title in SELECTION_TITLES.items():
                points = {
                    f"{runs[0]['token_budget']:,}" if runs[0]["token_budget"] else "all": (
                        mean(compute_prediction_milliseconds(run) or 0 for run in runs),
                        100 * mean(get_main_score(run, "validation", part) for run in runs),
                    )
                    for runs in _collect_budget_runs(systems, name)
                }
                axes.plot(*zip(*points.values(), strict=True), marker="o", label=title)
                for budget, point in points.items():
                    offset = (-8, 6) if name == "graphtree" else (-8, -13)
                    axes.annotate(budget, point, offset, textcoords="offset points", fontsize=8)
            axes.set(title=f"{experiment}, {part_title}", xlabel="Prediction, ms a document", xlim=0)
            axes.margins(0.15)
        row[0].set(ylabel="Validation score")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=2)
    _save_figure(figure, picture)
