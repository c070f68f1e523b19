import json
import random
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeModel
from graphtree_hf.nn import scatter
from tests.builders import (
    ABLATIONS,
    LABELS,
    SMALL,
    TEXTS,
    build_batch,
    build_labels,
    build_random_documents,
    build_random_model,
    build_random_sentence,
    compute_gradients,
    compute_logits,
)


def are_different(first, second):
    return (first - second).abs().max() > 1e-4


def test_logits_ignore_other_documents_padding_and_labels(scatter_backend):
    model, documents = build_random_model(), build_random_documents(0)
    batch = build_batch(documents)
    together = model(**batch).logits
    assert_close(torch.cat([model(**build_batch([document])).logits for document in documents]), together)
    for sides in ((0, 9), (9, 0)):
        assert_close(model(**{name: F.pad(field, sides) for name, field in batch.items()}).logits, together)
    for label in range(3):
        assert_close(model.train()(**batch, labels=torch.full((3,), label)).logits, together)


def test_last_sentence_of_20000_words_reaches_the_logits(build_model, processor):
    model = build_model(selection_threshold=0.0).double()
    body = processor.parse("The court heard the appeal and then found no breach at all. " * 10)
    endings = [processor.parse(text).sentences for text in ("The tenant won.", "The tenant lost.")]
    documents = [replace(body, sentences=body.sentences * 167 + ending) for ending in endings]
    batch = processor(documents, padding=True, return_tensors="pt")
    assert batch["word_index"].max() > 20_000
    with torch.no_grad():
        won, lost = model(**batch).logits
    assert (won - lost).abs().max() > 1e-7


@pytest.mark.parametrize("field", ["heads", "phrases"])
def test_other_trees_change_the_logits(field):
    model, rng, [(sentences, tokens)] = build_random_model(), random.Random(1), build_random_documents(0, [5])
    others = [replace(each, **{field: getattr(build_random_sentence(rng, each.words), field)}) for each in sentences]
    assert are_different(*model(**build_batch([(sentences, tokens), (others, tokens)])).logits)


@pytest.mark.parametrize("change", [{"selection_threshold": 0.0}, {"num_passes": 1}])
def test_threshold_and_second_pass_change_the_logits(change):
    model, batch = build_random_model(), build_batch(build_random_documents(0))
    other = build_random_model(**change)
    assert not other.load_state_dict(model.state_dict(), strict=False).missing_keys
    assert are_different(model(**batch).logits, other(**batch).logits)


@pytest.mark.parametrize(
    ("settings", "threshold"),
    [
        ({}, 1),
        ({"problem_type": "multi_label_classification"}, 0.75),
        ({"problem_type": "multi_label_classification", "selection_threshold": 1.0}, 1),
    ],
)
def test_default_threshold_suits_the_task_and_is_saved(encoder, tmp_path, settings, threshold):
    GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, LABELS, **settings).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["selection_threshold"] == threshold
    assert AutoModel.from_pretrained(tmp_path).config.selection_threshold == threshold


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_every_parameter_gets_a_gradient(ablation):
    model = build_random_model(**ABLATIONS[ablation])
    gradients = compute_gradients(
        model, model(**build_batch(build_random_documents(0)), labels=build_labels(model.config, 3)).loss
    )
    # A key's bias shifts all of a query's scores alike, so the encoder's own softmax removes it.
    assert [name for name, gradient in gradients.items() if not gradient.any() and "key.bias" not in name] == []


def test_torch_scatter_is_called_when_installed(monkeypatch):
    torch_scatter = pytest.importorskip("torch_scatter")
    assert scatter.torch_scatter is torch_scatter
    monkeypatch.setattr(scatter, "torch_scatter", spy := Mock(wraps=torch_scatter))
    build_random_model()(**build_batch(build_random_documents(0)))
    assert {call[0] for call in spy.method_calls} == {"scatter_sum", "scatter_softmax", "scatter_max"}


@pytest.mark.parametrize("texts", [[""], ["Yes"], ["", " \n", "Yes", TEXTS[0]]])
def test_empty_and_one_word_documents(model, processor, texts, scatter_backend):
    output = model(**processor(texts, padding=True, return_tensors="pt"), labels=torch.zeros(len(texts), dtype=int))
    assert output.logits.shape == (len(texts), 2) and output.logits.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in compute_gradients(model, output.loss).values())


@pytest.mark.parametrize(
    ("settings", "labels", "expected"),
    [
        ({"class_weights": [1.0, 4.0, 1.0]}, [1], lambda x, y: 4 * F.cross_entropy(x, y)),
        ({}, [[1, 0, 1]], lambda x, y: F.binary_cross_entropy_with_logits(x, y.float())),
        (
            {"class_weights": [2.0, 2.0, 2.0]},
            [[1, 1, 1]],
            lambda x, y: 2 * F.binary_cross_entropy_with_logits(x, y.float()),
        ),
        ({"num_labels": 1}, [2.5], lambda x, y: (x[0, 0] - 2.5) ** 2),
        ({"problem_type": "regression"}, [[0.5, 1.5, 2.0]], F.mse_loss),
    ],
)
def test_loss_of_each_task(settings, labels, expected):
    model, labels = build_random_model(auxiliary_loss_weight=0.0, **settings), torch.tensor(labels)
    output = model(**build_batch(build_random_documents(0, [3])), labels=labels)
    assert_close(output.loss, expected(output.logits, labels))


def test_reload_gives_the_same_logits_and_vectors(checkpoint, model, processor):
    loaded, report = AutoModelForSequenceClassification.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(report.values())
    assert_close(
        compute_logits(loaded, AutoTokenizer.from_pretrained(checkpoint)),
        compute_logits(model, processor),
        rtol=0,
        atol=0,
    )
    base, batch = AutoModel.from_pretrained(checkpoint), processor(TEXTS, padding=True, return_tensors="pt")
    assert isinstance(base, GraphTreeModel)
    assert_close(base(**batch).pooler_output, model.graphtree(**batch).pooler_output)


def test_new_model_keeps_the_encoder_and_starts_as_designed(encoder):
    model = GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, LABELS, **SMALL)
    pretrained = AutoModel.from_pretrained(encoder, add_pooling_layer=False)
    assert_close(model.graphtree.encoder.state_dict(), pretrained.state_dict())
    fusion = model.graphtree.score
    assert_close(fusion.trees.compose, torch.eye(12).expand(2, -1, -1))
    assert not fusion.to_document.update.weight.any() and not fusion.trees.pcnn_out.any()
    law, food = fusion.selector.label_vectors
    assert_close(law, -food)
    assert_close(law.norm(), torch.tensor(1.0))


def test_batch_without_trees(model, encoder, processor):
    with pytest.raises(ValueError, match=r"no trees.*GraphTreeProcessor"):
        model(**AutoTokenizer.from_pretrained(encoder)(TEXTS, padding=True, return_tensors="pt"))
    batch = processor(TEXTS[0], return_tensors="pt")
    with pytest.raises(ValueError, match="use_constituency_tree=False"):
        model(**{name: field for name, field in batch.items() if name != "phrase_depths"})
    with pytest.raises(ValueError, match="truncation=True"):
        model(**{name: field[:, :8] for name, field in batch.items()})
    for name in ("dependency_heads", "phrase_depths"):
        with pytest.raises(ValueError, match=f"{name} does not hold one tree"):
            model(**{**batch, name: batch[name] + 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_size": 100}, "multiple of num_branches"),
        ({"sentence_pooling": "sum"}, "sentence_pooling.*sum"),
        ({"use_dependency_tree": "no"}, "use_dependency_tree.*bool"),
        ({"class_weights": "even"}, 'must be "balanced" or a list'),
        ({"encoder_config": {"hiden_size": 3}}, "no field hiden_size"),
        ({"use_dependency_tree": False, "use_constituency_tree": False}, "Both trees are off"),
        ({"class_weights": [1.0]}, "1 entries for 2 labels"),
        ({"window_size": 513}, "512 positions"),
        ({"selection_treshold": 0.1}, "no field selection_treshold"),
        ({"labels": ["a", "a"]}, "distinct names"),
    ],
)
def test_bad_settings(encoder, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GraphTreeForSequenceClassification.from_encoder_pretrained(encoder, **settings)


def test_from_pretrained_refuses_a_bare_encoder(encoder):
    with pytest.raises(ValueError, match="from_encoder_pretrained"):
        GraphTreeForSequenceClassification.from_pretrained(encoder)


def test_parameter_groups(model):
    model.classifier.requires_grad_(False)
    rates = {weight: group["lr"] for group in model.parameter_groups(1.0, 20.0) for weight in group["params"]}
    assert set(rates) == set(model.graphtree.parameters())
    for part, rate in (
        (model.graphtree.encoder, 1),
        (model.graphtree.score.trees, 2),
        (model.graphtree.score.selector, 20),
    ):
        assert {rates[weight] for weight in part.parameters()} == {rate}


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_contributions_sum_to_the_logits(ablation):
    model = build_random_model(**ABLATIONS[ablation]).double()
    label_count = model.num_labels
    model.config.update({"network_weight": 0.7, "logit_bias": [0.3] * label_count})
    if model.config.task == "regression":
        model.config.update({"target_mean": [100.0], "target_scale": [20.0]})
    output = model(**build_batch(build_random_documents(0)), output_sentences=True)
    assert_close(output.base_scores + output.sentences.contributions.sum(1), output.logits)
    assert not output.sentences.contributions[~output.sentences.kept].any()


def test_an_untrained_selector_selects_every_sentence(encoder, processor):
    model = GraphTreeModel.from_encoder_pretrained(encoder, **SMALL)
    sentences = model(**processor(TEXTS, padding=True, return_tensors="pt"), output_sentences=True).sentences
    assert_close(sentences.kept, sentences.mask)


def test_pooled_vectors_ignore_the_rest_of_the_batch():
    model, documents = build_random_model().graphtree, build_random_documents(0)
    together, alone = model(**build_batch(documents)), model(**build_batch(documents[:1]))
    assert_close(together.last_hidden_state[0].mean(0), alone.last_hidden_state[0].mean(0))
    words = model.encode_words(model.read_layout(build_batch(documents[:1])))
    assert_close(together.mean_word_vector[0], words.mean(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output_hidden_states": True}, "output_hidden_states is not supported"),
        ({"output_attentions": True}, "output_attentions is not supported"),
        ({"lables": None}, "unexpected keyword argument 'lables'"),
        ({"attention_mask": torch.tensor([[1, 1, 0, 1, 1]])}, "attention_mask is 0 for a token"),
        ({"attention_mask": torch.ones(1, 4)}, "attention_mask has shape"),
    ],
)
def test_an_argument_is_never_ignored(model, processor, change, message):
    for each in (model, model.graphtree):
        with pytest.raises((TypeError, ValueError), match=message):
            each(**{**processor("It failed.", return_tensors="pt"), **change})


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match="cannot be traced"):
        torch.jit.trace(build_random_model(), example_kwarg_inputs=build_batch(build_random_documents(0)), strict=False)


@pytest.mark.parametrize("weights", [np.array([1, 2]), torch.tensor([1.0, 2.0]), (1, 2)])
def test_class_weights_of_any_array_type_are_saved(build_model, tmp_path, weights):
    build_model(class_weights=weights).save_pretrained(tmp_path)
    assert AutoModel.from_pretrained(tmp_path).config.class_weights == [1, 2]
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_an_external_loss_does_not_drop_class_weights():
    with pytest.raises(ValueError, match="class_weights is set"):
        build_random_model(class_weights=[1, 2, 3]).train()(**build_batch(build_random_documents(0)))


def test_a_multi_label_task_gets_its_threshold_however_it_is_set(build_model, processor):
    inferred, relabelled, explicit = build_model(), build_model(), build_model(selection_threshold=0.4)
    for model in (inferred, explicit):
        model(**processor(TEXTS[0], return_tensors="pt"), labels=torch.ones(1, 2))
    relabelled.set_labels(["a", "b"], processor, "multi_label_classification")
    assert [each.config.selection_threshold for each in (inferred, relabelled, explicit)] == [0.75, 0.75, 0.4]


def test_set_labels_keeps_known_labels_by_name(build_model, processor):
    model = build_model(selection_threshold=0)
    before = compute_logits(model, processor)
    model.set_labels(["sport", "food", "law"], processor)
    assert_close(compute_logits(model, processor)[:, [2, 1]], before)
