"""A padded batch as flat index arrays: the word, sentence and document of each token."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .segments import Indices


@dataclass(frozen=True)
class Words:
    """The words of whole sentences, in reading order. Each field is `[word_count]`."""

    sentence_index: Indices
    """Counted from 0 without gaps."""
    form_id: Indices
    """Shared by the words of one document that have the same lower-case spelling."""
    head: Indices
    """The dependency head, counted from 1 within the sentence."""
    phrase_depth: Indices
    """The depth, from 1, of the lowest phrase over the word and the next; 0 for a sentence's last word."""

    def __len__(self) -> int:
        return len(self.sentence_index)

    def __getitem__(self, span: slice) -> "Words":
        sentence_index = self.sentence_index[span]
        return Words(sentence_index - sentence_index[0], self.form_id[span], self.head[span], self.phrase_depth[span])


@dataclass(frozen=True)
class Layout:
    """The documents of a batch, without padding and special tokens."""

    token_ids: Indices
    word_index: Indices
    """`[token_count]`, the word of each token."""
    words: Words
    document_index: Indices
    """`[sentence_count]`, the document of each sentence."""
    special_token_ids: Indices
    """`[document_count, 2]`, the tokens that open and close each document, and therefore each of its windows."""

    @property
    def document_count(self) -> int:
        return len(self.special_token_ids)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Indices]) -> "Layout":
        """Flatten the processor's `[batch, length]` fields."""
        input_ids, word_index = fields["input_ids"], fields["word_index"]
        document_count, length = input_ids.shape
        if not word_index.any(1).all() or word_index[:, [0, -1]].any():
            raise ValueError(
                "A row of this batch is not a whole encoded document. To shorten documents, pass truncation=True and "
                "max_length to the processor, which truncates the trees too."
            )
        positions = np.flatnonzero(word_index)
        if "attention_mask" in fields and not fields["attention_mask"].take(positions).all():
            raise ValueError(
                "attention_mask is 0 for a token of a word, and a word cannot be masked out of its tree. Remove the "
                "text before encoding it, or replace its input_ids with the mask token's id."
            )
        token_documents = positions // length
        starts_word = np.diff(token_documents * length + word_index.take(positions), prepend=-1) != 0
        word_positions, word_documents = positions[starts_word], token_documents[starts_word]

        def get_word_values(name: str) -> Indices:
            return fields[name].take(word_positions) if name in fields else np.zeros_like(word_positions)

        starts_sentence = np.diff(word_documents * length + get_word_values("sentence_index"), prepend=-1) != 0
        boundaries = np.searchsorted(token_documents, np.arange(document_count + 1))
        special_positions = np.stack([positions[boundaries[:-1]] - 1, positions[boundaries[1:] - 1] + 1], 1)
        return cls(
            token_ids=input_ids.take(positions),
            word_index=np.cumsum(starts_word) - 1,
            words=Words(
                sentence_index=np.cumsum(starts_sentence) - 1,
                form_id=word_documents * length + get_word_values("word_forms"),
                head=get_word_values("dependency_heads"),
                phrase_depth=get_word_values("phrase_depths"),
            ),
            document_index=word_documents[starts_sentence],
            special_token_ids=input_ids.take(special_positions),
        )
