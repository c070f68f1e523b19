import csv
import io
import json
import os
import signal
import socket
from functools import partial
from pathlib import Path

import pytest
from accelerate import PartialState
from filelock import FileLock

from graphtree_hf import GraphTreeProcessor
from graphtree_hf.inference import streaming
from graphtree_hf.inference.resumable_output import ResumableOutput
from graphtree_hf.training.ngram_fitting import fit_ngram_head
from tests.builders import LABELS, TEXTS, compute_logits
from tests.cli.forks import kill_on_call, limit_file_size, start_command
from tests.commands import ROWS, parse_json_lines, write_table


def read_rows(path):
    text = Path(path).read_text("utf-8-sig")
    if ".csv" in path:
        return list(csv.DictReader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC))
    return [json.loads(line) for line in text.splitlines()]


def assert_same_rows(actual_path, expected_path):
    assert read_rows(actual_path) == [pytest.approx(row, abs=1e-5) for row in read_rows(expected_path)]


def write_json_lines(path, texts):
    Path(path).write_text("".join(json.dumps({"id": index, "text": text}) + "\n" for index, text in enumerate(texts)))


@pytest.fixture
def processed_texts(monkeypatch):
    """The texts that any processor has prepared."""
    texts, prepare = [], GraphTreeProcessor.prepare_documents
    monkeypatch.setattr(
        GraphTreeProcessor, "prepare_documents", lambda self, batch: texts.extend(batch) or prepare(self, batch)
    )
    return texts


def test_order_and_ids_are_kept(graphtree, checkpoint, model, processor, monkeypatch):
    write_table("new.csv", ["ID", "Text"], [("007", TEXTS[0]), ("a", TEXTS[1])])
    Path("one.txt").write_text(TEXTS[2])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXTS[3].encode())))
    predictions = parse_json_lines(graphtree(f"predict {checkpoint} new.csv --device cpu one.txt -"))
    scores, label_ids = compute_logits(model, processor).softmax(1).max(1)
    assert [row["id"] for row in predictions] == ["007", "a", "one.txt", "standard input"]
    assert [row["label"] for row in predictions] == [LABELS[index] for index in label_ids]
    assert [row["score"] for row in predictions] == pytest.approx(scores.tolist(), abs=1e-5)


def test_a_token_budget_applies_to_a_model_trained_without_one(graphtree, model, processor, dataset):
    fit_ngram_head(model, dataset)
    model.save_pretrained("model")
    processor.save_pretrained("model")
    write_json_lines("new.jsonl", [TEXTS[2], " ".join(TEXTS), TEXTS[1] * 3])
    default, unlimited, limited = (
        [row["score"] for row in parse_json_lines(graphtree(f"predict model new.jsonl {flag}"))]
        for flag in ("", "--token-budget 0", "--token-budget 16")
    )
    assert default == unlimited and limited[0] == pytest.approx(default[0], abs=1e-5)
    assert limited[1] != pytest.approx(default[1], abs=1e-4)


def test_csv_cells_stay_text(graphtree, checkpoint):
    write_table("new.csv", ["id", "text"], [(name, "Text.") for name in ("=1+1", "@SUM(A1)", "-2", "-2+A1", "a;=1")])
    graphtree(f"predict {checkpoint} new.csv --output out.csv")
    assert [row["id"] for row in read_rows("out.csv")] == ["'=1+1", "'@SUM(A1)", "-2", "'-2+A1", "a;=1"]
    assert '"a;=1"' in Path("out.csv").read_text() and Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_csv_columns_do_not_depend_on_the_first_row(graphtree, checkpoint):
    write_json_lines("new.jsonl", [" ", TEXTS[0]])
    output = graphtree(f"predict {checkpoint} new.jsonl --output out.csv --top-k 2")
    blank, row = read_rows("out.csv")
    assert list(row) == ["id", "label", "score", "top 1 label", "top 1 score", "top 2 label", "top 2 score", "error"]
    assert (blank["label"], blank["error"], row["error"]) == ("", "The text is empty or blank.", "")
    assert row["top 1 score"] + row["top 2 score"] == pytest.approx(1) and "1 of 2 rows" in output.err


def test_on_error_record(graphtree, checkpoint, capsys):
    write_json_lines("new.jsonl", ["One.", {"not": "text"}, "Long. " * 20, "Four."])
    with pytest.raises(SystemExit) as exit_info:
        graphtree(f"predict {checkpoint} new.jsonl --output out.jsonl --on-error record --max-characters 50")
    assert exit_info.value.code == 3 and "2 of 4 rows" in capsys.readouterr().err
    assert [("label" in row, "error" in row) for row in read_rows("out.jsonl")] == [(1, 0), (0, 1), (0, 1), (1, 0)]


def test_a_repaired_input_resumes_at_the_first_changed_row(graphtree, checkpoint, processed_texts):
    Path("out.jsonl").write_text("old")
    command = f"predict {checkpoint} new.jsonl --output out.jsonl --overwrite --max-characters 50"
    write_json_lines("new.jsonl", ["One.", "Two.", "Three.", "Long. " * 20])
    with pytest.raises(SystemExit, match=r"first 3 rows are in out\.jsonl\.partial"):
        graphtree(command)
    assert Path("out.jsonl").read_text() == "old" and len(read_rows("out.jsonl.partial")) == 3

    write_json_lines("new.jsonl", ["One.", "Two.", "Edited.", "Four."])
    processed_texts.clear()
    graphtree(command)
    assert processed_texts == ["Edited.", "Four."]
    assert [row["id"] for row in read_rows("out.jsonl")] == [0, 1, 2, 3]
    assert [path.name for path in Path().glob("out*")] == ["out.jsonl"]


@pytest.mark.parametrize("change", ["model", "flag", "shorter input"])
def test_a_changed_job_keeps_no_stale_row(graphtree, checkpoint, build_model, processor, change):
    write_json_lines("new.jsonl", [*TEXTS, 5])
    with pytest.raises(SystemExit, match="first 4 rows"):
        graphtree(f"predict {checkpoint} new.jsonl --output out.jsonl")
    write_json_lines("new.jsonl", TEXTS[: 2 if change == "shorter input" else 4])
    if change == "model":
        model, checkpoint = build_model(), "retrained"
        model.classifier.bias.data[0] += 1
        model.save_pretrained(checkpoint)
        processor.save_pretrained(checkpoint)
    command = f"predict {checkpoint} new.jsonl {'--bf16 true' * (change == 'flag')} --output"
    assert "Discarding" in graphtree(f"{command} out.jsonl").err
    graphtree(f"{command} expected.jsonl")
    assert_same_rows("out.jsonl", "expected.jsonl")


@pytest.mark.parametrize("failure", ["kill while writing", "kill before renaming", "full disk"])
def test_a_failed_job_resumes_with_every_row_once(graphtree, checkpoint, processed_texts, failure):
    command = f"predict {checkpoint} cases.csv --overwrite --output"
    graphtree(f"{command} expected.csv")
    Path("out.csv").write_text("old")
    prepare = {
        "kill while writing": partial(kill_on_call, ResumableOutput, "_compute_digest", 8),
        "kill before renaming": partial(kill_on_call, os, "fsync"),
        "full disk": partial(limit_file_size, 500),
    }[failure]
    status = start_command(f"{command} out.csv", prepare)()
    if failure == "full disk":
        assert "Free some disk space" in status and "out.csv.partial" in status and status.isprintable()
    else:
        assert status == -signal.SIGKILL
    assert Path("out.csv").read_text() == "old"

    processed_texts.clear()
    graphtree(f"{command} out.csv")
    assert len(processed_texts) <= len(ROWS) - 7
    assert_same_rows("out.csv", "expected.csv")


def test_a_locked_output_and_a_foreign_partial_file_are_refused(graphtree, checkpoint):
    command = f"predict {checkpoint} cases.csv --output out.csv"
    with FileLock("out.csv.partial.lock"), pytest.raises(SystemExit, match=r"Another process is writing out\.csv"):
        graphtree(command)
    Path("out.csv.partial").write_text("my notes")
    with pytest.raises(SystemExit, match="not an interrupted run"):
        graphtree(command)
    assert Path("out.csv.partial").read_text() == "my notes"


def test_two_ranks_give_the_single_process_result(graphtree, checkpoint, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_DOCUMENTS_PER_CORE", 3)
    write_json_lines("new.jsonl", [*(text for text, _ in ROWS), "", "Last."])
    command = f"predict {checkpoint} new.jsonl --output"
    graphtree(f"{command} expected.jsonl")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def prepare_rank(rank):
        """Set the variables that `accelerate launch` sets, and record the texts that this rank encodes."""
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        PartialState._reset_state()
        encode = streaming._encode_documents

        def record_texts(processor, texts):
            with Path(f"rank{rank}.log").open("a") as file:
                file.write("." * len(texts))
            return encode(processor, texts)

        streaming._encode_documents = record_texts

    waiters = [start_command(f"{command} out.jsonl", partial(prepare_rank, rank)) for rank in range(2)]
    assert [wait_for_status() for wait_for_status in waiters] == [0, 0]
    assert_same_rows("out.jsonl", "expected.jsonl")
    text_counts = [Path(f"rank{rank}.log").stat().st_size for rank in range(2)]
    assert sum(text_counts) == 22 and min(text_counts) >= 7
