"""The names of the tensors through which the processor and the model communicate."""

TREE_FIELDS = ("word_index", "sentence_index", "word_forms", "dependency_heads", "phrase_depths")
TOKEN_FIELDS = ("input_ids", "attention_mask", *TREE_FIELDS)
"""The fields that have one value for each token that the network reads."""
ENCODED_FIELDS = (*TOKEN_FIELDS, "ngram_ids", "word_vectors")
