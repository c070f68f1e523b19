import json

import pytest

from graphtree_hf.inference.training_data import (
    MAX_GROUP_COUNT,
    UNKNOWN_DIGESTS,
    compute_data_digests,
    find_training_split,
)

TRAIN = [f"Training document {index}.\nCafé." for index in range(8)]
VALIDATION = [f"Validation document {index}." for index in range(4)]


def test_whole_sets_are_recognised_in_any_order_and_format():
    digests = json.loads(json.dumps(compute_data_digests(TRAIN, VALIDATION)))
    resaved = [text.replace("\n", "\r\n").replace("é", "e\u0301") + " " for text in reversed(TRAIN)]
    assert find_training_split([*resaved, resaved[0], ""], digests) == "train"
    assert find_training_split(VALIDATION, digests) == "validation"
    assert find_training_split(VALIDATION + TRAIN, digests) == "train_and_validation"
    assert find_training_split([text + " New." for text in TRAIN], digests) is None


@pytest.mark.parametrize("count", [30, 2000])
def test_a_set_with_rows_added_or_removed_is_recognised(count):
    texts, new_texts = ([f"{kind} document {index}." for index in range(count)] for kind in ("Old", "New"))
    train, validation = texts[count // 3 :], texts[: count // 3]
    digests = compute_data_digests(train, validation)
    for changed in (texts[3:], texts + new_texts[:3], train[2:] + new_texts[:2], validation[1:], texts + new_texts):
        assert find_training_split(changed, digests) == "partial"
    assert find_training_split(new_texts, digests) is None and len(digests["partial"]) <= 3 * MAX_GROUP_COUNT


def test_no_digest_tests_the_membership_of_one_document():
    digests = compute_data_digests(TRAIN, VALIDATION[:1] * 10)
    assert set(digests) == {"train", "train_and_validation", "partial"}
    assert all(find_training_split([text], digests) is None for text in TRAIN + VALIDATION)


def test_continued_training_keeps_the_earlier_digests():
    first = compute_data_digests(TRAIN)
    second = compute_data_digests(VALIDATION, previous=first)
    assert find_training_split(TRAIN, second) == find_training_split(VALIDATION, second) == "train"
    assert find_training_split(VALIDATION, first) is None


def test_continuing_from_a_model_without_digests_leaves_other_data_unknown():
    digests = compute_data_digests(VALIDATION, previous=UNKNOWN_DIGESTS)
    assert find_training_split(VALIDATION, digests) == "train" and find_training_split(TRAIN, digests) == "unknown"
