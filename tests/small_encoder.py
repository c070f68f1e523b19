"""An `encoder` fixture for modules that run many commands. Loading and saving a real vocabulary would dominate them."""

import re
import string

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from tests.builders import TEXTS, TINY_ENCODER


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A directory with a tiny random BERT whose vocabulary has the words of `TEXTS` and single characters."""
    directory, words = tmp_path_factory.mktemp("encoder"), re.findall(r"\w+", " ".join([*TEXTS, "yes"]).lower())
    characters = [prefix + each for prefix in ("", "##") for each in string.ascii_lowercase + string.punctuation]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *characters])
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), **TINY_ENCODER)).save_pretrained(directory)
    return str(directory)
