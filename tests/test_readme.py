import json
import re
from pathlib import Path

import pytest

from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_quick_start_prints_its_stated_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(find_code_block("python"), {})
    assert capsys.readouterr().out.endswith(find_code_block("text"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = Path(page.parent, path) if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("page", "systems"),
    [
        ("README.md", ["Graph-Tree, budget", "Graph-Tree, full", "ModernBERT", "Longformer"]),
        (
            "docs/speed.md",
            ["Graph-Tree, budget", "Graph-Tree, budget, no parsers", "Graph-Tree, full", "ModernBERT", "Longformer"],
        ),
    ],
)
def test_speed_tables_show_the_committed_benchmark(page, systems):
    rows = map(json.loads, (ROOT / "benchmarks/results/models-cpu.jsonl").read_text().splitlines())
    seconds = {(row["system"], row["mode"], row["tokens"]): f"{row['seconds']:.1f}" for row in rows}
    lines = re.findall(r"\| (Inference|Training)[^|]*? ([\d,]+) tokens \| (.*) \|", (ROOT / page).read_text())
    assert len(lines) >= 3
    for mode, token_count, cells in lines:
        case = mode.lower(), int(token_count.replace(",", ""))
        assert cells.split(" | ") == [seconds.get((system, *case), "too long") for system in systems]


def test_the_evidence_table_shows_the_committed_benchmark():
    def format_cells(row):
        precision = f"{row['average_precision']:.2f}" if "average_precision" in row else ""
        cells = (
            precision,
            f"{row['probability_fall']:.3f}",
            f"{row['fall_over_random']:.1f}",
            f"{row['label_kept']:.0%}",
        )
        return str(row["documents"]), " | ".join(cells)

    rows = map(json.loads, (ROOT / "benchmarks/results/evidence.jsonl").read_text().splitlines())
    lines = re.findall(r"(\d+) documents \| [^|]+ \| (.*) \|", (ROOT / "docs/explanations.md").read_text())
    assert len(lines) >= 6 and set(lines) <= set(map(format_cells, rows))
