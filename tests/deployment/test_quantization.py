import json
import runpy
from copy import copy

import pytest
import torch
from peft import (
    AutoPeftModelForSequenceClassification,
    LoraConfig,
    PeftModel,
    get_peft_model,
    prepare_model_for_kbit_training,
)
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, BitsAndBytesConfig

from graphtree_hf import GraphTreeForSequenceClassification, explain
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import LABELS, SMALL, compute_logits
from tests.deployment.documents import DOCUMENTS
from tests.processes import ROOT
from tests.test_token_budget import BUDGET

ENCODER_LINEAR_COUNT = 6


@pytest.fixture(params=["load_in_8bit", "load_in_4bit"])
def quantization_config(request):
    pytest.importorskip("bitsandbytes")
    return BitsAndBytesConfig(**{request.param: True}, bnb_4bit_quant_type="nf4")


def assert_only_the_encoder_is_quantized(model, package):
    names = [
        name
        for name, module in model.named_modules()
        if type(module).__module__.startswith(package) and hasattr(module, "in_features")
    ]
    assert len(names) == ENCODER_LINEAR_COUNT and all(name.startswith("graphtree.encoder.") for name in names)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_quantize_dynamic_on_the_whole_model(saved_model, saved_processor, expected_logits):
    model = torch.ao.quantization.quantize_dynamic(saved_model, {torch.nn.Linear}, torch.qint8)
    assert_only_the_encoder_is_quantized(model, "torch.ao")
    assert_close(compute_logits(model, saved_processor, DOCUMENTS), expected_logits, atol=0.1, rtol=0)
    assert explain(model, saved_processor, DOCUMENTS[-1]).sentences


def test_bitsandbytes_loads_saves_and_reloads(
    quantization_config, any_checkpoint, saved_processor, expected_logits, tmp_path
):
    model = AutoModelForSequenceClassification.from_pretrained(any_checkpoint, quantization_config=quantization_config)
    assert_only_the_encoder_is_quantized(model, "bitsandbytes")
    logits = compute_logits(model, saved_processor, DOCUMENTS)
    assert_close(logits, expected_logits, atol=0.5, rtol=0)
    assert explain(model, saved_processor, DOCUMENTS[-1]).sentences
    model.save_pretrained(tmp_path)
    reloaded = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert_close(compute_logits(reloaded, saved_processor, DOCUMENTS), logits)


@pytest.mark.parametrize("source", ["encoder", "quantized encoder", "checkpoint"])
def test_qlora_trains_saves_and_reloads(
    source, quantization_config, encoder, checkpoint, processor, labelled_rows, tmp_path
):
    settings = {"quantization_config": quantization_config}
    if source == "quantized encoder":
        AutoModel.from_pretrained(encoder, **settings).save_pretrained(tmp_path / "encoder")
        AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path / "encoder")
        encoder, settings = tmp_path / "encoder", {}

    def load_base_model():
        if source == "checkpoint":
            return AutoModelForSequenceClassification.from_pretrained(checkpoint, **settings)
        return GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, LABELS, **SMALL, **settings)

    base_model, processor = load_base_model(), copy(processor)
    assert_only_the_encoder_is_quantized(base_model, "bitsandbytes")
    lora_config = LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"])
    model = get_peft_model(prepare_model_for_kbit_training(base_model), lora_config)
    assert type(base_model.graphtree.encoder.encoder.layer[0].attention.self.query).__module__.endswith("lora.bnb")
    token_budget = BUDGET if source == "encoder" else None
    args = GraphTreeArguments(tmp_path / "run", max_steps=4, token_budget=token_budget, use_cpu=True)
    GraphTreeTrainer(model, args, train_dataset=labelled_rows, processing_class=processor).train()
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)

    model.save_pretrained(tmp_path / "adapter")
    if source == "checkpoint":
        reloaded = AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter", **settings)
    else:
        reloaded = PeftModel.from_pretrained(load_base_model(), tmp_path / "adapter")
    assert reloaded.ngram_head
    assert_close(compute_logits(reloaded, processor, DOCUMENTS), compute_logits(model, processor, DOCUMENTS))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_benchmark_scores_each_document_against_its_label(fitted_checkpoint, tmp_path, monkeypatch, capsys):
    rows = [json.dumps({"text": text, "label": LABELS[index % 2]}) for index, text in enumerate(DOCUMENTS)]
    (tmp_path / "test.jsonl").write_text("\n".join(rows))
    monkeypatch.setattr("sys.argv", ["quantization.py", fitted_checkpoint, str(tmp_path / "test.jsonl")])
    runpy.run_path(ROOT / "benchmarks" / "quantization.py", run_name="__main__")
    table = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[-3:]]

    model = AutoModelForSequenceClassification.from_pretrained(fitted_checkpoint)
    logits = compute_logits(model, AutoTokenizer.from_pretrained(fitted_checkpoint), DOCUMENTS)
    accuracy = (logits.argmax(1) == torch.arange(len(DOCUMENTS)) % 2).float().mean()
    assert [row[0] for row in table] == ["| float32", "| int8", "| int8, per channel"]
    assert table[0][3:5] == [f"{100 * accuracy:.1f}", "100.0%"]
