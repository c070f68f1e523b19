import json
import runpy
from pathlib import Path

import pytest

from graphtree_hf.problem_types import MULTI_LABEL, SINGLE_LABEL
from tests.builders import TEXTS
from tests.explain.conftest import add_token_budget

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "evidence.py"


@pytest.mark.parametrize(("problem_type", "token_budget"), [(SINGLE_LABEL, 0), (MULTI_LABEL, 40)])
def test_a_head_that_knows_one_sentence_gets_perfect_scores(
    build_calibrated_model, processor, tmp_path, problem_type, token_budget
):
    model, text = build_calibrated_model(problem_type=problem_type), " ".join(TEXTS)
    head = model.ngram_head
    feature_index, _ = head.compute_token_shares(processor.encode("judge")[1:-1])
    head.weight.zero_()[feature_index[0, 0], 0] = 100
    head.bias.copy_(head.bias.new_tensor([-3, -1]))
    model.config.network_weight = 0.01
    start = text.index("judge")
    rows = [{"text": "Too short."}] + [{"text": text, "label": "law", "evidence": [[start, start + 5]]}] * 3
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    script = runpy.run_path(str(SCRIPT))
    args = script["parse_arguments"](
        ["-", str(tmp_path / "data.jsonl"), "--documents=2", "--leave-one-out-documents=1"]
    )
    processor = add_token_budget(processor, model, token_budget) if token_budget else processor
    results = {(row["method"], row["documents"]): row for row in script["run_benchmark"](model, processor, args)}
    assert ("leave_one_out", 2) not in results and results["random", 2]["average_precision"] < 0.7
    for key in [("explain", 2), ("ngram_head", 2), ("explain", 1), ("leave_one_out", 1)]:
        assert results[key]["average_precision"] == results[key]["label_kept"] == 1
        assert results[key]["probability_fall"] > 0.8
