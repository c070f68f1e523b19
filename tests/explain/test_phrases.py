import numpy as np
import pytest

from graphtree_hf import Sentence
from graphtree_hf.explain.phrases import select_phrases
from graphtree_hf.inference.word_scores import NetworkTerms

WORDS = ["The", "old", "boiler", "leaks", "very", "badly", "."]
HEADS = [2, 2, 3, 3, 5, 3, 3]
PHRASES = [(0, 7), (0, 3), (3, 6), (4, 6)]


def build_sentence(heads, phrases):
    return Sentence(WORDS, [(index, index + 1) for index in range(7)], [True] * 7, heads, phrases)


@pytest.mark.parametrize(
    ("heads", "phrases", "word_scores", "expected"),
    [
        (HEADS, PHRASES, [0, 0, 0, 1, 1, 1, 0], [(3, 6)]),
        (HEADS, PHRASES, [0, 0, 3, 2, 0, 0, 0], [(2, 3), (3, 4)]),
        (HEADS, PHRASES, [1, 1, 1, 1, 1, 1, 9], [(0, 3)]),
        (HEADS, [], [0, 0, 0, 1, 1, 1, 0], [(4, 6), (3, 4)]),
        ([], [], [0, 0, 3, 2, 0, 0, 0], [(2, 4)]),
        ([], [], [0, 0, -3, -2, 0, 0, 0], []),
    ],
)
def test_phrases_are_constituents_subtrees_or_runs(heads, phrases, word_scores, expected):
    assert select_phrases(build_sentence(heads, phrases), np.array(word_scores, dtype=float)) == expected


def test_the_word_whose_state_points_at_a_label_gets_its_score():
    states = np.array([[0.0, 0, 1], [0, 0, 1], [1, 0, 0], [0, 0, 1]])
    terms = NetworkTerms(np.array([[1.0, -1.0]]), np.ones((1, 1)), np.array([0, 4]), states, np.eye(3, 2))
    word_scores = terms.split_sentence(0)
    assert word_scores[:, 0].argmax() == 2 and word_scores.sum(0) == pytest.approx([1, -1])
