import csv
import json
from pathlib import Path

import pytest

from graphtree_hf import explain
from graphtree_hf.inference import streaming
from graphtree_hf.inference.formats import CsvFormat
from graphtree_hf.inference.prediction import PredictionBuilder
from graphtree_hf.problem_types import MULTI_LABEL
from graphtree_hf.training import inspect_model, predict
from tests.builders import LABELS, TEXTS
from tests.commands import parse_json_lines, write_table
from tests.explain.conftest import add_token_budget

DOCUMENTS = list(enumerate([*TEXTS, " ".join(TEXTS)]))


def test_predict_quotes_what_explain_quotes_in_one_forward_pass(build_calibrated_model, processor):
    model, calls = build_calibrated_model(), []
    processor = add_token_budget(processor, model)
    model.register_forward_hook(lambda *_: calls.append(1))
    *rows, blank_row = predict(model, processor, [*DOCUMENTS, ("blank", " ")], evidence=2)
    assert len(calls) == 1 and list(blank_row) == ["id", "error"] and len(rows[-1]["evidence"]) == 2
    for row, (_, text) in zip(rows, DOCUMENTS, strict=True):
        assert row["evidence"] == [
            {
                "label": row["label"],
                "score": pytest.approx(margin, abs=1e-4),
                "text": sentence.text,
                "phrase": phrases[0].text if phrases else None,
                "start": sentence.span[0],
                "end": sentence.span[1],
            }
            for _, margin, sentence, phrases in explain(model, processor, text).find_quotations(count=2)
        ]


def test_predicted_labels_take_turns(build_calibrated_model, processor):
    model = build_calibrated_model(problem_type=MULTI_LABEL)
    model.config.label_thresholds = [1e-6, 1e-6]
    (row,) = predict(model, processor, DOCUMENTS[-1:], evidence=3)
    first, second = sorted(LABELS, key=row["scores"].get, reverse=True)
    assert [quotation["label"] for quotation in row["evidence"]] == [first, second, first]
    model.config.label_thresholds = [1 - 1e-6] * 2
    (row,) = predict(model, processor, DOCUMENTS[-1:], evidence=3)
    table = CsvFormat(PredictionBuilder(model.config, evidence=3).build_template())
    (cells,) = csv.DictReader([table.header, table.format_row(row)])
    assert row["evidence"] == [] and cells["evidence 3 text"] == ""


def test_quotations_in_csv_are_not_formulas(graphtree, build_model, processor):
    build_model(["price"]).save_pretrained("model")
    processor.save_pretrained("model")
    write_table("new.csv", ["text"], [["=SUM(A1:A9) is due"]])
    graphtree("predict model new.csv --evidence 2 --output out.csv")
    (row,) = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert row["evidence 1 text"] == "'=SUM(A1:A9) is due" and row["evidence 2 text"] == "" and list(row)[-1] == "error"


def test_a_job_with_other_evidence_starts_again(graphtree, checkpoint):
    write_table("new.csv", ["text"], [[TEXTS[2]], [TEXTS[3]]])
    command = f"predict {checkpoint} new.csv --output out.jsonl"
    with pytest.raises(SystemExit):
        graphtree(f"{command} --max-characters 50")
    assert len(Path("out.jsonl.partial").read_text().splitlines()) == 1
    graphtree(f"{command} --evidence 1")
    assert ["evidence" in json.loads(line) for line in Path("out.jsonl").read_text().splitlines()] == [True, True]


def test_inspect_finds_the_strongest_sentences_across_chunks(build_calibrated_model, processor, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_DOCUMENTS_PER_CORE", 1)
    model = build_calibrated_model()
    inspection = inspect_model(model, processor, iter([*DOCUMENTS, ("blank", "")]), top_count=3)
    sentences = [(index, each) for index, text in DOCUMENTS for each in explain(model, processor, text).sentences]
    assert inspection.document_count == len(DOCUMENTS)
    for label in LABELS:
        expected = {}
        for index, sentence in sorted(sentences, key=lambda pair: -pair[1].margins[label]):
            if sentence.margins[label] > 0:
                expected.setdefault(sentence.text, (index, sentence.span))
        assert [(each.text, (each.id, each.span)) for each in inspection.sentences[label]] == list(expected.items())[:3]


def test_inspect_recovers_the_text_of_ngrams(build_calibrated_model, processor):
    model = build_calibrated_model()
    head = model.ngram_head
    feature_index, _ = head.compute_token_shares(processor.encode("judge dismissed butter")[1:-1])
    head.weight.zero_()
    head.weight[feature_index[0, 2], 0], head.weight[feature_index[0, 0], 0], head.weight[feature_index[2, 0], 1] = (
        3,
        1,
        1,
    )
    inspection = inspect_model(model, add_token_budget(processor, model), DOCUMENTS)
    actual = {
        label: [(each.text, each.document_count) for each in ngrams] for label, ngrams in inspection.ngrams.items()
    }
    assert actual == {"law": [("judge dismissed", 2), ("judge", 2)], "food": [("butter", 2)]}
    assert "stir the butter into the flour" in inspection.ngrams["food"][0].context and "butter" in str(inspection)


def test_the_inspect_command_on_a_model_without_a_head(graphtree, checkpoint):
    write_table("new.csv", ["id", "text"], [("a\x1b[2J", TEXTS[0])])
    (result,) = parse_json_lines(graphtree(f"inspect {checkpoint} new.csv --top 1 --json"))
    assert result["ngrams"] is None and list(result["sentences"]) == LABELS
    assert {each["id"] for sentences in result["sentences"].values() for each in sentences} == {"a\x1b[2J"}
    output = graphtree(f"inspect {checkpoint} new.csv").out
    assert "no n-gram term" in output and "[a\\x1b[2J]" in output
    write_table("blank.csv", ["id", "text"], [("a", " ")])
    with pytest.raises(SystemExit, match="no document with any text"):
        graphtree(f"inspect {checkpoint} blank.csv")
