"""PDF, DOCX, HTML and e-mail files through the commands."""

import json
from pathlib import Path

import pytest

from tests.data.builders import create_docx, create_pdf, write_file
from tests.small_encoder import encoder as encoder

SENTENCES = {"food": "Serve the soup warm.", "law": "The court heard the appeal."}
FILE_BUILDERS = {
    "pdf": lambda title, body: create_pdf([[(700, title), (660, body), (648, "It ends.")]]),
    "docx": lambda *paragraphs: create_docx(
        "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in (*paragraphs, "It ends."))
    ),
    "html": lambda title, body: f"<h1>{title}</h1><p>{body} It ends.</p>",
    "eml": lambda title, body: f"Subject: {title}\n\n{body}\nIt ends.\n",
}


def test_train_predict_and_explain(graphtree):
    for label, sentence in SENTENCES.items():
        for index, (suffix, build_file) in enumerate(FILE_BUILDERS.items()):
            write_file(Path("files"), f"{label}/a.{suffix}", build_file(f"Letter {index}", sentence))
    summary = json.loads(graphtree("train files --output model --spacy-model none --max-steps 2").out)
    assert summary["labels"] == list(SENTENCES) and sum(summary["document_counts"].values()) == 8

    for index, suffix in enumerate(FILE_BUILDERS):
        explanation = json.loads(graphtree(f"explain model files/law/a.{suffix} --json").out)
        assert [each["text"] for each in explanation["sentences"]] == [f"Letter {index}", SENTENCES["law"], "It ends."]

    write_file(Path("files"), "law/scan.pdf", create_pdf([None]))
    for command in ("train files --output other", "predict model files", "explain model files/law/scan.pdf"):
        with pytest.raises(SystemExit, match=r"scan\.pdf has no text"):
            graphtree(command)
    with pytest.raises(SystemExit, match=r"^3$"):
        graphtree("predict model files --on-error record --output rows.jsonl")
    *rows, scan = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert len(rows) == 8 and all(row["label"] in SENTENCES for row in rows) and "OCR" in scan["error"]
