"""Small models and random documents for the tests."""

import random

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig

from graphtree_hf import GraphTreeConfig, GraphTreeForSequenceClassification, Sentence
from graphtree_hf.parsing.document import normalize_phrases
from graphtree_hf.parsing.token_alignment import build_token_fields

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SPECIAL_TOKEN_IDS = (1, 2)
SMALL = {"hidden_size": 12, "num_branches": 3, "num_graph_heads": 2, "window_size": 32, "dropout": 0.0}
TINY_ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
ABLATIONS = {
    "full": {},
    "no CTT": {"use_constituency_tree": False},
    "no DTT": {"use_dependency_tree": False},
    "cls": {"sentence_pooling": "cls"},
    "mean": {"sentence_pooling": "mean"},
    "max-pooling": {"document_pooling": "max"},
    "no tree residual": {"tree_residual": False},
    "one pass": {"num_passes": 1},
    "three passes": {"num_passes": 3},
    "shared windows": {"sentence_windows": False},
    "no label pooling": {"label_pooling": False},
    "default threshold": {"selection_threshold": GraphTreeConfig().selection_threshold},
    "every sentence": {"selection_threshold": 0.0},
    "multi-label": {"problem_type": "multi_label_classification", "selection_threshold": 0.9},
    "regression": {"num_labels": 1},
}
TEXTS = [
    "The court heard the appeal. It found no breach of the contract, and the tenant paid the costs.",
    "Stir the butter into the flour. Bake it for an hour!\n\nServe warm.",
    "The judge dismissed the claim.",
    "Add salt, then boil the rice until it is soft. Drain it. Add the beans, and serve with bread.",
]
LABELS = ["law", "food"]


def perturb_weights(model, seed=0):
    """Add noise to every weight. At initialisation the residual updates are zero."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn(weight.shape, generator=generator))
    return model


def build_random_model(seed=0, **settings):
    torch.manual_seed(seed)
    settings = SMALL | {"num_labels": 3, "selection_threshold": 0.6} | settings
    config = GraphTreeConfig(encoder_config=BertConfig(vocab_size=50, **TINY_ENCODER), **settings)
    return perturb_weights(GraphTreeForSequenceClassification(config), seed).eval()


def build_random_spans(rng, start, end):
    if end - start < 2:
        return []
    cuts = [start, *sorted(rng.sample(range(start + 1, end), rng.randint(1, min(3, end - start - 1)))), end]
    return [
        (start, end),
        *(span for i in range(len(cuts) - 1) for span in build_random_spans(rng, cuts[i], cuts[i + 1])),
    ]


def build_random_sentence(rng, words):
    order, heads = rng.sample(range(len(words)), len(words)), [0] * len(words)
    for index, word in enumerate(order):
        heads[word] = rng.choice(order[max(0, index - 3) : index] or [word])
    phrases = normalize_phrases(build_random_spans(rng, 0, len(words)), len(words))
    return Sentence(words, [(i, i + 1) for i in range(len(words))], [True] * len(words), heads, phrases)


def build_random_document(rng, sentence_count, max_word_count=9):
    """Sentences with random trees, and each word's token ids."""
    sentences = [
        build_random_sentence(rng, rng.choices("abcdefAB", k=rng.randint(1, max_word_count)))
        for _ in range(sentence_count)
    ]
    tokens = [rng.choices(range(3, 50), k=rng.randint(1, 3)) for sentence in sentences for _ in sentence.words]
    return sentences, tokens


def build_random_documents(seed, sizes=(4, 1, 6)):
    rng = random.Random(seed)
    return [build_random_document(rng, size) for size in sizes]


def build_batch(documents):
    rows = [build_token_fields(sentences, tokens, SPECIAL_TOKEN_IDS) for sentences, tokens in documents]
    return {
        name: pad_sequence([torch.from_numpy(row[name].astype(np.int64)) for row in rows], True) for name in rows[0]
    }


def build_labels(config, document_count):
    if config.task == "single_label_classification":
        return torch.arange(document_count) % config.num_labels
    return (torch.arange(document_count * config.num_labels) % 2).view(document_count, -1).float()


def compute_gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.requires_grad}


def compute_logits(model, processor, texts=TEXTS):
    with torch.no_grad():
        return model.eval()(**processor(texts, padding=True, return_tensors="pt")).logits
