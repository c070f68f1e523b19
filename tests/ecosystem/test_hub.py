import json
import shutil
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import spacy
import torch
from huggingface_hub import ModelCard, constants
from torch.testing import assert_close
from transformers import Trainer

from tests.builders import TEXTS, compute_logits
from tests.ecosystem.mock_hub import TOKEN, HubRequestHandler
from tests.processes import ROOT, run_python, run_python_code

MODEL_FILES = {
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "dependency_parser.safetensors",
    "constituency_parser.safetensors",
    "graphtree_auto.py",
}
LOADING_SCRIPT = """
    import json, sys, transformers
    name, first, text = sys.argv[1:4]
    trust = {} if first == "import" else {"trust_remote_code": True}
    if first == "import":
        import graphtree_hf
    names = ["AutoConfig", "AutoModel", "AutoModelForSequenceClassification", "AutoTokenizer", "AutoProcessor"]
    load = lambda auto: (
        transformers.pipeline("text-classification", name, **trust) if auto == "pipeline"
        else getattr(transformers, auto).from_pretrained(name, **trust)
    )
    loaded = {auto: load(auto) for auto in [first] * bool(trust) + names + ["pipeline"]}
    model, processor = loaded[names[2]], loaded[names[3]]
    logits = model(**processor(text, return_tensors="pt")).logits.tolist()
    print(json.dumps([[type(loaded[auto]).__name__ for auto in names], logits, loaded["pipeline"](text)[0]["score"]]))
    for directory in sys.argv[4:]:
        model.save_pretrained(directory)
        processor.save_pretrained(directory)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.repositories, server.private_repositories, server.branches = {}, set(), set()
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(home := tmp_path_factory.mktemp("home")),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def store_repository(hub, repository, directory):
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    hub.repositories[repository] = {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def assert_loads(name, first, expected, hub, *save_to, **environment):
    classes, logits, score = json.loads(
        run_python_code(LOADING_SCRIPT, name, first, TEXTS[0], *save_to, **hub.environment | environment)
    )
    assert classes == [
        "GraphTreeConfig",
        "GraphTreeModel",
        "GraphTreeForSequenceClassification",
        *["GraphTreeProcessor"] * 2,
    ]
    assert_close(torch.tensor(logits), expected[:1])
    assert score == pytest.approx(expected[0].softmax(0).max().item(), abs=1e-5)


def test_push_then_load_by_id_then_offline(hub, checkpoint, model, processor):
    output = run_python(ROOT / "examples" / "hub.py", checkpoint, "team/pushed", **hub.environment)
    assert "'label':" in output
    assert set(hub.repositories["team/pushed"]) == MODEL_FILES | {"README.md"}
    assert_loads("team/pushed", "import", compute_logits(model, processor), hub, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("first", ["pipeline", "AutoModel", "AutoProcessor", "AutoTokenizer"])
def test_remote_code_without_an_import(first, hub, checkpoint, model, processor, tmp_path):
    store_repository(hub, "team/remote", checkpoint)
    name = checkpoint if first == "AutoModel" else "team/remote"
    assert_loads(name, first, compute_logits(model, processor), hub, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == MODEL_FILES
    for file in ("config.json", "tokenizer_config.json"):
        saved, original = (json.loads(Path(directory, file).read_text()) for directory in (tmp_path, checkpoint))
        assert saved["auto_map"] == original["auto_map"]


def test_load_train_further_push_with_trainer_and_load_again(hub, checkpoint, model, processor, tmp_path):
    store_repository(hub, "team/start", checkpoint)
    code = """
        import sys, datasets, transformers
        model = transformers.AutoModelForSequenceClassification.from_pretrained("team/start", trust_remote_code=True)
        processor = transformers.AutoProcessor.from_pretrained("team/start", trust_remote_code=True)
        data = datasets.Dataset.from_dict({"text": sys.argv[1:], "label": [0, 1, 0, 1]})
        data = data.map(lambda rows: processor(rows["text"]), batched=True)
        pushing = {"push_to_hub": True, "hub_model_id": "team/further"}
        args = transformers.TrainingArguments("run", max_steps=2, learning_rate=0.01, **pushing)
        trainer = transformers.Trainer(model, args, train_dataset=data, processing_class=processor)
        trainer.train()
        trainer.push_to_hub()
    """
    run_python_code(code, *TEXTS, cwd=tmp_path, **hub.environment)
    assert set(hub.repositories["team/further"]) >= MODEL_FILES
    trained = compute_logits(type(model).from_pretrained(tmp_path / "run"), processor)
    assert not torch.allclose(trained, compute_logits(model, processor), atol=1e-3)
    assert_loads("team/further", "pipeline", trained, hub)


def test_command_line_with_spacy_model_from_the_hub_and_push(hub, encoder, processor, tmp_path):
    store_repository(
        hub, "spacy/en_core_web_sm", next(spacy.util.get_package_path("en_core_web_sm").glob("*/config.cfg")).parent
    )
    rows = [{"text": f"{text} {copy}", "label": "ab"[i % 2]} for i, text in enumerate(TEXTS) for copy in range(3)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "private notes.txt").write_text("Not for the Hub.")
    flags = "--overwrite --spacy-model spacy/en_core_web_sm --max-steps 1 --token-budget 0"
    flags += " --push-to-hub --hub-model-id team/cli"
    run_python(
        "-m",
        "graphtree_hf",
        "train",
        "rows.jsonl",
        "--output",
        "out",
        "--encoder",
        encoder,
        *flags.split(),
        cwd=tmp_path,
        **hub.environment,
    )
    assert set(hub.repositories["team/cli"]) == MODEL_FILES | {"README.md"}
    assert hub.repositories["team/cli"]["dependency_parser.safetensors"] == processor.parsers.dependency.data


@pytest.fixture
def connected_hub(hub, monkeypatch):
    """Point this process's Hub client at `hub`."""
    monkeypatch.setattr(constants, "ENDPOINT", hub.environment["HF_ENDPOINT"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", hub.environment["HF_HUB_CACHE"])
    template = hub.environment["HF_ENDPOINT"] + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return hub


PUSH_COMMAND = "train cases.csv --output out --spacy-model none --max-steps 1 --push-to-hub"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hub-model-id team/new --hub-token hf_expired", "cannot write to team/new.*hf auth login"),
        ("--hub-model-id others/model", "cannot write to others/model"),
        ("--hub-model-id team/public --hub-private-repo", "team/public exists and is public"),
    ],
)
def test_push_is_checked_before_training(connected_hub, graphtree, monkeypatch, flags, message):
    connected_hub.repositories |= {"team/public": {}, "others/model": {}}
    monkeypatch.setattr(Trainer, "train", None)
    with pytest.raises(SystemExit, match=message):
        graphtree(f"{PUSH_COMMAND} {flags}")
    assert not Path("out").exists() and "team/new" not in connected_hub.repositories


def test_a_failed_push_is_repeated_without_training(connected_hub, graphtree, checkpoint, monkeypatch):
    store_repository(connected_hub, "team/letters", checkpoint)
    shutil.copy("cases.csv", "my letters (é).csv")
    command = (
        PUSH_COMMAND.replace("cases.csv", "'my letters (é).csv'") + " --hub-model-id team/letters --hub-revision v2"
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="403"):
        patch.setattr(HubRequestHandler, "commit_files", lambda self, *_: self.send_reply({}, 403))
        graphtree(command)
    monkeypatch.setattr(Trainer, "train", None)
    graphtree(command)
    files = connected_hub.repositories["team/letters"]
    assert files == {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert "dependency_parser.safetensors" not in files and ("team/letters", "v2") in connected_hub.branches
    card = ModelCard(files["README.md"].decode())
    assert card.data.eval_results[0].dataset_name == "my letters (é).csv" and '"team/letters"' in card.text


def test_training_continues_from_a_hub_id(connected_hub, graphtree, checkpoint):
    store_repository(connected_hub, "team/trained", checkpoint)
    output = graphtree("train cases.csv --output out --from-checkpoint team/trained --max-steps 1")
    assert json.loads(output.out)["labels"] == ["law", "food"]
