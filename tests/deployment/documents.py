from tests.builders import TEXTS
from tests.test_token_budget import build_text

DOCUMENTS = [*TEXTS, build_text(0, 100, sentence_count=10), build_text(1, 101, sentence_count=16)]
"""The last two exceed the token budget of `fitted_checkpoint`."""
