"""What only a GPU can show. These are skipped without one."""

import json

import pytest
import torch
from torch.testing import assert_close
from transformers import Trainer, TrainingArguments, pipeline

from graphtree_hf import explain
from graphtree_hf.cli import main
from tests.builders import (
    ABLATIONS,
    LABELS,
    TEXTS,
    build_batch,
    build_labels,
    build_random_documents,
    build_random_model,
    compute_gradients,
    compute_logits,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
WIDE_SETTINGS = {"hidden_size": 48}  # Branches of 16 reach the fused attention kernels.


def build_device_batch(device, documents, labels):
    return {name: field.to(device) for name, field in (build_batch(documents) | {"labels": labels}).items()}


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_values_and_gradients_match_the_cpu(ablation):
    actual, documents = [], build_random_documents(0, (40, 1, 6))
    for device in ("cpu", "cuda"):
        model = build_random_model(**WIDE_SETTINGS | ABLATIONS[ablation]).to(device, torch.float64)
        output = model(**build_device_batch(device, documents, build_labels(model.config, 3)), output_sentences=True)
        actual.append((output.logits, output.sentences, compute_gradients(model, output.loss)))
    assert_close(*actual, check_device=False, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_fused_kernels_follow_the_exact_gradient(dtype):
    def compute_flat_gradient(model, device):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            loss = model.to(device)(
                **build_device_batch(device, build_random_documents(0, (40, 1, 6)), torch.arange(3))
            ).loss
        return torch.cat([each.flatten().cpu().double() for each in compute_gradients(model, loss).values()])

    settings = WIDE_SETTINGS | {"selection_threshold": 0.0}
    exact, fused = (
        compute_flat_gradient(build_random_model(**settings).double(), "cpu"),
        compute_flat_gradient(build_random_model(**settings), "cuda"),
    )
    assert torch.cosine_similarity(exact, fused, 0) > (0.9999 if dtype == torch.float32 else 0.95)


def test_the_parser_gives_the_same_trees(processor, monkeypatch):
    on_cpu = processor.parse(TEXTS)
    monkeypatch.setattr(processor, "parser_device", "cuda")
    assert on_cpu == processor.parse(TEXTS)


@pytest.mark.parametrize("flags", [{}, {"fp16": True}, {"bf16": True, "gradient_checkpointing": True}])
def test_train_save_classify_and_explain(build_model, processor, dataset, tmp_path, flags):
    args = TrainingArguments(tmp_path, max_steps=40, learning_rate=0.01, disable_tqdm=True, **flags)
    trainer = Trainer(build_model(**WIDE_SETTINGS), args, train_dataset=dataset, processing_class=processor)
    trainer.train()
    trainer.save_model()
    classify = pipeline("text-classification", str(tmp_path))
    assert classify.device.type == "cuda"
    assert [each["label"] for each in classify(TEXTS, batch_size=2)] == LABELS * 2
    assert explain(classify.model, processor, TEXTS[1]).label == LABELS[1]
    assert compute_logits(classify.model.cpu(), processor).argmax(1).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("flags", [[], ["--freeze-encoder", "--bf16"]])
def test_the_command_line(encoder, tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": text + " Yes." * n, "label": LABELS[i % 2]} for i, text in enumerate(TEXTS) for n in range(8)]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["train", "cases.jsonl", "--output", "out", "--encoder", encoder, "--num-train-epochs", "3", *flags])
    capsys.readouterr()
    actual = []
    for device in ("cuda", "cpu"):
        main(["predict", "out", "cases.jsonl", "--device", device])
        actual.append([json.loads(line)["score"] for line in capsys.readouterr().out.splitlines()])
    assert len(actual[0]) == len(rows) and actual[0] == pytest.approx(actual[1], abs=0.02)
