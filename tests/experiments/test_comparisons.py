import pytest

from graphtree_hf.experiments.comparisons import fill_sections
from graphtree_hf.experiments.figures import plot_budgets
from graphtree_hf.experiments.report import read_runs
from tests.processes import ROOT


def build_run(accuracy, network_accuracy=None, token_budget=None):
    scores, parts = {"accuracy": accuracy, "calibration_error": 0.03}, {"network": {"accuracy": network_accuracy}}
    return {
        "problem_type": "single_label_classification",
        "sizes": {"train": 1200, "validation": 50, "test": 70},
        "validation": scores | {"accuracy": 0.5},
        "test": scores,
        "part_scores": {"validation": parts, "test": parts},
        "token_budget": token_budget,
        "seconds": 180,
        "train_seconds": 95.2,
        "prediction_seconds": 2,
        "prediction_document_count": 8,
    }


EXPERIMENTS = {
    "letters": {
        "graphtree": [build_run(0.8, 0.6, 1024), build_run(0.9, 0.6, 1024)],
        "graphtree+token_budget=0": [build_run(0.95, 0.7)],
        "ngram-svm": [build_run(0.75)],
        "owner/Peer": [build_run(0.65)],
    }
}


def format_rows(directive):
    return fill_sections(f"<!-- {directive} -->old<!-- end -->", EXPERIMENTS).split("\n\n")[1].splitlines()[:3:2]


def test_a_corpus_row_has_each_system_that_ran():
    assert format_rows('corpora\n"Long letters: letters"') == [
        "| Corpus | Trained on / scored on | Budget | **Graph-Tree** | The paper's model | N-gram SVM | Peer "
        "| Calibration error |",
        "| Long letters | 1,200 / 70 test | 1,024 | 85.0 ± 7.1 | 70.0 | 75.0 | 65.0 | 3.0 ± 0.0 |",
    ]


def test_a_run_row_has_the_named_columns():
    assert format_rows('runs validation test-network minutes prediction "All: letters/graphtree+token_budget=0"') == [
        "| Setting | Validation score | Network alone, test | Whole run, minutes | Prediction, ms a document |",
        "| All | 50.0 | 70.0 | 3 | 250 |",
    ]


def test_the_training_column_has_the_loops_seconds():
    assert format_rows('runs training "All: letters/graphtree"')[1] == "| All | 95 |"


def test_other_comments_stay_and_a_missing_run_is_an_error():
    text = "<!-- it's a comment -->\nText\n<!-- unfinished -->\nold\n<!-- end -->\n<!-- author's -->\n<!-- end -->\n"
    assert fill_sections(text, EXPERIMENTS) == text
    with pytest.raises(ValueError, match="'no-gat' is not a finished"):
        format_rows('runs test "No GAT: letters/no-gat"')


def test_the_budget_figure_needs_first_tokens_runs(tmp_path):
    plot_budgets(EXPERIMENTS, picture := tmp_path / "budgets.png")
    assert not picture.exists()
    plot_budgets({"letters": EXPERIMENTS["letters"] | {"first-tokens": [build_run(0.7, 0.5, 512)]}}, picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_pages_show_the_committed_runs(page):
    text = (ROOT / page).read_text()
    assert "<!-- corpora" in text and fill_sections(text, read_runs(ROOT / "results")) == text
