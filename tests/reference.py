"""The paper's equations, recursive and slow: one document, one sentence and one node at a time.

It shares only the weights with the batched model. A document is a list of `Sentence`s with each word's token ids.
"""

import torch
import torch.nn.functional as F


def compute_word_vectors(model, sentences, tokens, special_token_ids):
    """A list for each sentence: the projected mean of each word's tokens, read in windows of whole sentences."""
    config, remaining = model.config, iter(tokens)
    capacity, use_cls = config.window_size - 2, config.sentence_pooling == "cls"
    by_sentence = [[next(remaining) for _ in sentence.words] for sentence in sentences]
    windows = []
    for words in by_sentence:
        ids = [token for word in words for token in word]
        for start in range(0, len(ids), capacity):
            part = ids[start : start + capacity]
            if windows and not (config.sentence_windows or use_cls) and len(windows[-1]) + len(part) <= capacity:
                windows[-1] += part
            else:
                windows.append(part)
    states = []
    for window in windows:
        hidden = model.encoder(torch.tensor([[special_token_ids[0], *window, special_token_ids[1]]])).last_hidden_state[
            0
        ]
        states += [hidden[0]] * len(window) if use_cls else hidden[1:-1].unbind()
    states = iter(states)
    return [
        [model.score.projection(compute_mean([next(states) for _ in word])) for word in words] for words in by_sentence
    ]


def compute_mean(vectors):
    return torch.stack(list(vectors)).mean(0)


def compute_parent_state(trees, kind, rows):
    """Eq. 2-5."""
    k, x = trees.kinds.index(kind), torch.stack(rows)
    kappa, alpha = trees.kappa[k].softmax(0), trees.alpha[k].softmax(0)
    attended = 0
    for i in range(len(kappa)):
        query, key, value = (x @ weight[k, :, i] for weight in (trees.w_query, trees.w_key, trees.w_value))
        branch = (query @ key.T / query.shape[1] ** 0.5).softmax(-1) @ value
        branch = branch @ trees.w_branch[k, i] + branch
        branch = F.layer_norm(branch, branch.shape[1:], trees.norm_weight[k, i], trees.norm_bias[k, i]) * kappa[i]
        inner = (branch @ trees.pcnn_in[k] + trees.pcnn_in_bias[k]).relu()
        attended = attended + alpha[i] * (inner @ trees.pcnn_out[k] + trees.pcnn_out_bias[k])
    return ((attended + x) @ trees.compose[k] + trees.compose_bias[k]).tanh().sum(0)


def compute_dependency_state(trees, sentence, vectors, word):
    children = [child for child, head in enumerate(sentence.heads) if head == word != child]
    if not children and sentence.heads[word] != word:
        return vectors[word]
    rows = [vectors[word], *(compute_dependency_state(trees, sentence, vectors, child) for child in children)]
    return compute_parent_state(trees, "dependency", rows)


def compute_phrase_state(trees, sentence, vectors, start, end):
    rows, position = [], start
    while position < end:
        ends = [last for first, last in sentence.phrases if first == position and last - first < end - start]
        rows.append(compute_phrase_state(trees, sentence, vectors, position, max(ends)) if ends else vectors[position])
        position = max(ends, default=position + 1)
    return compute_parent_state(trees, "constituency", rows)


def compute_sentence_state(trees, kind, sentence, vectors):
    """Eq. 7."""
    if kind == "dependency":
        root = next(word for word, head in enumerate(sentence.heads) if head == word)
        return compute_dependency_state(trees, sentence, vectors, root)
    return (
        compute_phrase_state(trees, sentence, vectors, 0, len(vectors))
        if kind == "constituency"
        else compute_mean(vectors)
    )


def apply_gat(layer, target, neighbours):
    """Eq. 6, with a self-loop, as a residual update."""
    heads = []
    for k, weight in enumerate(layer.transform.weight.chunk(layer.a.shape[1])):
        nodes = [weight @ layer.norm(node) for node in (target, *neighbours)]
        e = torch.stack([F.leaky_relu(layer.a[:, k].flatten() @ torch.cat([nodes[0], node]), 0.2) for node in nodes])
        heads.append(F.elu(sum(alpha * node for alpha, node in zip(e.softmax(0), nodes, strict=True))))
    return target + layer.update(torch.cat(heads))


def apply_ffn(layer, node):
    return node + layer.update(F.gelu(layer.widen(layer.norm(node))))


def compute_document_state(fusion, sentences):
    """Eq. 12-14."""
    if fusion.to_document is None:
        return apply_ffn(fusion.document_ffn, torch.stack(sentences).amax(0))
    return apply_ffn(fusion.document_ffn, apply_gat(fusion.to_document, compute_mean(sentences), sentences))


def select_sentences(config, scores, bias):
    """Eq. 11."""
    if config.selection_threshold == 0 or config.num_labels == 1 or config.problem_type == "regression":
        return list(range(len(scores)))
    if config.problem_type == "multi_label_classification":
        probabilities = [(score + bias).sigmoid().max().item() for score in scores]
        confidences = [each * len(scores) / sum(probabilities) for each in probabilities]
    else:
        chance = 1 / config.num_labels
        confidences = [(score.softmax(0).max().item() - chance) / (1 - chance) for score in scores]
    effective_threshold = min(config.selection_threshold, sum(confidences) / len(confidences), max(confidences))
    return [index for index, confidence in enumerate(confidences) if confidence >= effective_threshold]


def classify_document(model, sentences, tokens, special_token_ids):
    """The logits, the selector's logits and the kept sentences' indices."""
    config, fusion = model.config, model.graphtree.score
    kinds = config.tree_kinds or ["no tree"]
    first = compute_word_vectors(model.graphtree, sentences, tokens, special_token_ids)
    words = {kind: [list(vectors) for vectors in first] for kind in kinds}

    def encode_sentence(kind, sentence, vectors):
        state = compute_sentence_state(fusion.trees, kind, sentence, vectors)
        if not (config.tree_kinds and config.tree_residual):
            return state
        return F.layer_norm(compute_mean(vectors), state.shape) + 0.5 * F.layer_norm(state, state.shape)

    def encode_sentences(indices):
        return {i: {kind: encode_sentence(kind, sentences[i], words[kind][i]) for kind in kinds} for i in indices}

    states = encode_sentences(range(len(sentences)))
    normed = [F.layer_norm(compute_mean(state.values()), [config.hidden_size]) for state in states.values()]  # Eq. 8
    scores = [fusion.selector.label_vectors @ sentence for sentence in normed]  # Eq. 10
    kept = select_sentences(config, scores, fusion.selector.bias)
    document = compute_document_state(fusion, [compute_mean(states[i].values()) for i in kept])

    occurrences = {}
    for i in kept:
        for position, word in enumerate(sentences[i].words):
            occurrences.setdefault(word.lower(), []).append((i, position))
    for _ in range(config.num_passes - 1):  # Eq. 15
        downward = fusion.downward
        for kind in kinds:
            updated = {
                i: apply_ffn(downward.sentence_ffn, apply_gat(downward.to_sentences, states[i][kind], [document]))
                for i in kept
            }
            for positions in occurrences.values():
                node = compute_mean(words[kind][i][position] for i, position in positions)
                sentence_states = [updated[i] for i in {i for i, _ in positions}]
                change = apply_ffn(downward.form_ffn, apply_gat(downward.to_forms, node, sentence_states)) - node
                for i, position in positions:
                    words[kind][i][position] = words[kind][i][position] + change
        states = encode_sentences(kept)
        document = compute_document_state(fusion, [compute_mean(states[i].values()) for i in kept])
    document = fusion.norm(document)
    logits = model.classifier(document)
    if config.task == "multi_label_classification" or (config.label_pooling and config.task != "regression"):
        vectors = torch.stack([F.layer_norm(compute_mean(states[i].values()), [config.hidden_size]) for i in kept])
        by_label = [
            document + label_scores.softmax(0) @ vectors for label_scores in torch.stack([scores[i] for i in kept]).T
        ]
        logits = torch.stack([model.classifier(vector)[label] for label, vector in enumerate(by_label)])
    return logits, compute_mean(scores) + fusion.selector.bias, kept
