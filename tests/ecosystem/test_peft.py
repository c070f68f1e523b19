import json
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import AutoPeftModelForSequenceClassification, LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from graphtree_hf import GraphTreeForSequenceClassification
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import LABELS, SMALL, TEXTS, compute_logits


def train_three_steps(model, processor, dataset, output_directory, **settings):
    args = TrainingArguments(
        output_directory, max_steps=3, learning_rate=0.02, use_cpu=True, save_strategy="no", **settings
    )
    Trainer(model, args, train_dataset=dataset, processing_class=processor).train()


@pytest.mark.parametrize(
    "settings",
    [
        {"task_type": "SEQ_CLS", "target_modules": ["query", "value"]},
        {"task_type": "SEQ_CLS", "target_modules": "all-linear"},
        {"target_modules": ["query", "value"], "modules_to_save": ["score", "classifier"]},
    ],
    ids=["obvious", "all-linear", "modules_to_save"],
)
def test_new_layers_train_save_reload_and_merge(settings, encoder, build_model, processor, dataset, tmp_path):
    model = get_peft_model(build_model(), LoraConfig(**settings))
    train_three_steps(model, processor, dataset, tmp_path, gradient_checkpointing=True)
    expected = compute_logits(model, processor)
    model.save_pretrained(tmp_path / "adapter")

    torch.manual_seed(1)
    base = GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, LABELS, **SMALL)
    base.graphtree.encoder.load_state_dict(build_model().graphtree.encoder.state_dict())
    reloaded = PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_close(compute_logits(reloaded, processor), expected, rtol=0, atol=0)

    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged, start = AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged"), build_model().state_dict()
    assert_close(compute_logits(merged, processor), expected)
    same = [name for name, weight in merged.state_dict().items() if torch.equal(weight, start[name])]
    assert same and all(name.startswith("graphtree.encoder.") and "query.weight" not in name for name in same)


def test_adapter_on_a_checkpoint_loads_by_itself(checkpoint, processor, dataset, tmp_path):
    base = AutoModelForSequenceClassification.from_pretrained(checkpoint)
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"]))
    train_three_steps(model, processor, dataset, tmp_path)
    model.save_pretrained(tmp_path / "adapter")
    loaded = AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter")
    assert_close(compute_logits(loaded, processor), compute_logits(model, processor))


def test_a_config_that_would_lose_the_new_layers_is_refused(model, processor, dataset, tmp_path):
    with pytest.raises(ValueError, match='task_type="SEQ_CLS"'):
        train_three_steps(get_peft_model(model, LoraConfig(target_modules=["query"])), processor, dataset, tmp_path)


def test_an_adapter_saves_its_inferred_task_ngram_head_and_calibration(build_model, processor, tmp_path):
    rows = Dataset.from_dict({"text": TEXTS * 3, "labels": [[1, 0], [0, 1], [1, 1], [0, 1]] * 3})
    model = get_peft_model(build_model(), LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"]))
    args = GraphTreeArguments(tmp_path, max_steps=2, use_cpu=True, disable_tqdm=True)
    GraphTreeTrainer(model, args, train_dataset=rows, eval_dataset=rows, processing_class=processor).train()
    model.save_pretrained(tmp_path / "adapter")

    reloaded = PeftModel.from_pretrained(build_model(), tmp_path / "adapter")
    assert reloaded.config.ngram_weight > 0 and reloaded.config.label_thresholds == model.config.label_thresholds
    assert_close(compute_logits(reloaded, processor), compute_logits(model, processor), rtol=0, atol=0)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged, report = AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not any(report.values())
    assert_close(compute_logits(merged, processor), compute_logits(model, processor))


@pytest.mark.parametrize("base_source", ["checkpoint", "encoder"])
def test_an_adapter_of_format_2_gives_its_recorded_logits(base_source, tmp_path):
    """Every release must open these files as they are. Never write them again."""
    base, adapter = (Path(__file__).parent / name for name in ("format_2", "format_2_adapter"))
    expected = json.loads((adapter / "expected.json").read_text())
    AutoModelForSequenceClassification.from_pretrained(base).graphtree.encoder.save_pretrained(tmp_path / "encoder")

    def build_base():
        if base_source == "checkpoint":
            return AutoModelForSequenceClassification.from_pretrained(base)
        settings = {"num_branches": 3, "num_graph_heads": 2, "window_size": 32}
        return GraphTreeForSequenceClassification.from_encoder_pretrained(tmp_path / "encoder", **settings)

    model = PeftModel.from_pretrained(build_base(), adapter)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)  # Otherwise PEFT asks the Hub.
    for each in (model, PeftModel.from_pretrained(build_base(), tmp_path / "adapter")):
        logits = compute_logits(each.merge_and_unload(), AutoTokenizer.from_pretrained(base), expected["texts"])
        assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
