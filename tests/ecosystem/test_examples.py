import json
import runpy

import pytest
from transformers import pipeline

from tests.builders import LABELS, TEXTS
from tests.processes import ROOT, build_accelerate_command, run_python


@pytest.fixture
def data(tmp_path):
    rows = "\n".join(json.dumps({"text": text, "label": LABELS[index % 2]}) for index, text in enumerate(TEXTS * 4))
    (tmp_path / "data").mkdir()
    for split in ("train", "validation", "test"):
        (tmp_path / "data" / f"{split}.jsonl").write_text(rows)
    return tmp_path / "data"


@pytest.mark.parametrize("name", ["train.py", "lora.py", "accelerate_loop.py"])
def test_example_leaves_a_usable_checkpoint(name, data, encoder, checkpoint, tmp_path, monkeypatch):
    script, output = ROOT / "examples" / name, tmp_path / "out"
    if name == "accelerate_loop.py":
        run_python(*build_accelerate_command(), script, checkpoint, data / "train.jsonl", output)
    else:
        flags = [data, "--encoder", encoder, "--output_dir"] if name == "train.py" else [encoder, data / "train.jsonl"]
        monkeypatch.setattr("sys.argv", [name, *map(str, [*flags, output])])
        runpy.run_path(script, run_name="__main__")
    assert pipeline("text-classification", str(output))(TEXTS[0])[0]["label"] in LABELS
