"""Train the bundled constituency parser, a compact benepar `ChartParser`, on a bracketed treebank.

    python recipes/train_parser.py TREEBANK OUTPUT

TREEBANK holds train.ptb.gz, validation.ptb.gz and test.ptb.gz, one tree a line. A restarted run resumes
after its last complete epoch. OUTPUT/benepar.safetensors is a `benepar_model=` for `GraphTreeProcessor`.
"""

import argparse
import gzip
import json
import random
import time
from collections import Counter
from pathlib import Path

import torch
import torch.nn.functional as F
from benepar import nkutil
from benepar.char_lstm import RetokenizerForCharLSTM
from benepar.decode_chart import ChartDecoder, get_labeled_spans
from benepar.parse_chart import ChartParser
from nltk import Tree
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from graphtree_hf.parsing import chart
from graphtree_hf.size_batches import batch_by_length

MAX_WORDS = 80
PUNCTUATION_TAGS = {",", ":", "``", "''", "."}  # The tags that EVALB's COLLINS.prm deletes.
HPARAMS = {
    "use_chars_lstm": True,
    "use_pretrained": False,
    "use_encoder": True,
    "d_char_emb": 64,
    "d_model": 384,
    "num_layers": 5,
    "num_heads": 8,
    "d_kv": 32,
    "d_ff": 640,
    "encoder_max_len": 256,
    "char_lstm_input_dropout": 0.15,
    "morpho_emb_dropout": 0.15,
    "attention_dropout": 0.1,
    "relu_dropout": 0.1,
    "residual_dropout": 0.15,
    "d_label_hidden": 128,
    "predict_tags": True,
    "d_tag_hidden": 128,
    "tag_loss_scale": 1.0,
    "force_root_constituent": True,
}


def read_trees(path: Path) -> list[Tree]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [Tree.fromstring(line) for line in lines if line.strip()]


def get_words(tree: Tree) -> list[str]:
    return [chart.normalize_word(word) for word in chart.ptb_unescape(tree.leaves())]


def count_brackets(spans: list[tuple[int, int, str]], tree: Tree) -> Counter[tuple[int, int, str]]:
    """Count labelled brackets as EVALB does: unary chains expanded, punctuation ignored, PRT the same as ADVP."""
    position = [0]
    for _, tag in tree.pos():
        position.append(position[-1] + (tag not in PUNCTUATION_TAGS))
    return Counter(
        (position[start], position[end], "ADVP" if label == "PRT" else label)
        for start, end, chain in spans
        for label in chain.split("::")
        if label and position[start] < position[end]
    )


def evaluate_parser(parser: ChartParser, trees: list[Tree]) -> dict[str, float]:
    """Return labelled and unlabelled bracket F1 on gold words."""
    counts: Counter[str] = Counter()
    predicted_trees = chart.parse_sentences(parser.eval(), [get_words(tree) for tree in trees])
    for tree, spans in zip(trees, predicted_trees, strict=True):
        gold = count_brackets([(start, last + 1, label) for start, last, label in get_labeled_spans(tree)], tree)
        predicted = count_brackets(
            [(start, end, parser.decoder.label_from_index[label]) for start, end, label in spans], tree
        )
        unlabelled_gold, unlabelled_predicted = (
            Counter(bracket[:2] for bracket in side.elements()) for side in (gold, predicted)
        )
        counts.update(
            total=gold.total() + predicted.total(),
            labelled=(gold & predicted).total(),
            unlabelled=(unlabelled_gold & unlabelled_predicted).total(),
        )
    return {f"{kind}_f1": round(200 * counts[kind] / counts["total"], 2) for kind in ("labelled", "unlabelled")}


def build_parser(trees: list[Tree]) -> ChartParser:
    tags = sorted({tag for tree in trees for _, tag in tree.pos()})
    parser = ChartParser(
        tag_vocab={tag: index for index, tag in enumerate(["UNK", *tags])},
        label_vocab=ChartDecoder.build_vocab(trees),
        char_vocab=RetokenizerForCharLSTM.build_vocab([get_words(tree) for tree in trees]),
        hparams=nkutil.HParams(**HPARAMS),
    )
    # Sinusoids let attention find a word's neighbours from the first step.
    table = parser.add_timing.timing_table
    angles = torch.arange(len(table))[:, None] * 200.0 ** -torch.linspace(0, 1, table.shape[1] // 2)
    with torch.no_grad():
        table.copy_(0.3 * torch.cat([angles.sin(), angles.cos()], 1))
        parser.f_label[-1].bias.fill_(-6.0)  # Most spans are not phrases.
    return parser


def compute_loss(parser: ChartParser, batch: list[tuple[list[str], Tensor, Tensor]], bf16: bool) -> Tensor:
    """Return the cross-entropy of span labels and word tags, per word. Unlike a margin loss, it needs no decoding."""
    sentences, charts, tags = zip(*batch, strict=True)
    word_count = max(map(len, sentences))
    firsts, lasts = torch.triu_indices(word_count, word_count)
    padded_charts = [F.pad(labels, (0, word_count - len(labels)) * 2, value=-100) for labels in charts]
    gold = torch.stack(padded_charts)[:, firsts, lasts]
    forms, rows = chart.encode_word_forms(parser, sentences)
    with torch.autocast("cpu", enabled=bf16):
        states = chart.encode_sentences(parser, forms, rows)
        span_scores, tag_scores = chart.compute_label_scores(parser, states), parser.f_tag(states[:, 1:-1])
    span_loss = F.cross_entropy(
        F.pad(span_scores, (1, 0)).flatten(0, 1).float(), gold.flatten().long(), reduction="sum"
    )
    gold_tags = pad_sequence(list(tags), batch_first=True, padding_value=-100)
    tag_loss = F.cross_entropy(tag_scores.flatten(0, 1).float(), gold_tags.flatten(), reduction="sum")
    return (span_loss + parser.tag_loss_scale * tag_loss) / sum(map(len, sentences))


class EncoderMuon:
    """Muon for the encoder's weights. It needs matrices, so it updates 2-D copies of the per-head tensors."""

    def __init__(self, parser: ChartParser, learning_rate: float) -> None:
        self.weights = [weight for weight in parser.encoder.parameters() if weight.dim() > 1]
        self.copies = [self.to_matrix(weight.detach()).clone().requires_grad_() for weight in self.weights]
        self.optimizer = torch.optim.Muon(
            self.copies, lr=learning_rate, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"
        )

    @staticmethod
    def move_input_axis_first(weight: Tensor) -> Tensor:
        return weight.transpose(0, 1) if weight.dim() == 4 else weight  # [input, head, q/k/v, width]

    def to_matrix(self, weight: Tensor) -> Tensor:
        return self.move_input_axis_first(weight).flatten(1) if weight.dim() == 4 else weight.flatten(0, -2)

    @torch.no_grad()
    def step(self) -> None:
        for weight, copy in zip(self.weights, self.copies, strict=True):
            assert weight.grad is not None
            copy.grad = self.to_matrix(weight.grad)
        self.optimizer.step()
        for weight, copy in zip(self.weights, self.copies, strict=True):
            self.move_input_axis_first(weight).copy_(copy.view_as(self.move_input_axis_first(weight)))


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    argument_parser.add_argument("treebank", type=Path)
    argument_parser.add_argument("output", type=Path)
    argument_parser.add_argument("--epochs", type=int, default=24)
    argument_parser.add_argument("--batch-words", type=int, default=1500)
    argument_parser.add_argument("--learning-rate", type=float, default=3e-3)
    argument_parser.add_argument("--bf16", action="store_true", help="faster on processors with bfloat16 instructions")
    args = argument_parser.parse_args()

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    train = [tree for tree in read_trees(args.treebank / "train.ptb.gz") if len(tree.leaves()) <= MAX_WORDS]
    train = [tree for tree in train if tree.height() > 3]  # A bare word under the root has no bracket to learn.
    validation = read_trees(args.treebank / "validation.ptb.gz")
    parser = build_parser(train)
    examples = [
        (
            get_words(tree),
            torch.tensor(parser.decoder.chart_from_tree(tree), dtype=torch.int16),
            torch.tensor([parser.tag_vocab[tag] for _, tag in tree.pos()]),
        )
        for tree in train
    ]

    args.output.mkdir(parents=True, exist_ok=True)
    state_file = args.output / "state.pt"
    state = torch.load(state_file) if state_file.exists() else {"epoch": 0, "minutes": 0.0}
    if state["epoch"]:
        parser.load_state_dict(state["parser"])
    muon = EncoderMuon(parser, args.learning_rate)
    adam_weights = [weight for weight in parser.parameters() if all(weight is not other for other in muon.weights)]
    adam = torch.optim.AdamW(adam_weights, args.learning_rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    optimizers = [adam, muon.optimizer]
    for optimizer, saved in zip(optimizers, state.get("optimizers", []), strict=False):
        optimizer.load_state_dict(saved)

    for epoch in range(state["epoch"], args.epochs):
        start_time, rng = time.perf_counter(), random.Random(epoch)
        torch.manual_seed(epoch)
        shuffled = rng.sample(examples, len(examples))
        batches = list(batch_by_length([len(words) for words, _, _ in shuffled], args.batch_words))
        rng.shuffle(batches)
        parser.train()
        for step, batch in enumerate(batches):
            progress = (epoch + (step + 1) / len(batches)) / args.epochs
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = args.learning_rate * min(1, progress / 0.01, (1 - progress) / 0.7)
            parser.zero_grad()
            compute_loss(parser, [shuffled[index] for index in batch], args.bf16).backward()
            torch.nn.utils.clip_grad_norm_(parser.parameters(), 1.0)
            adam.step()
            muon.step()
        state = {"epoch": epoch + 1, "minutes": state["minutes"] + (time.perf_counter() - start_time) / 60}
        print(json.dumps(state | evaluate_parser(parser, validation)), flush=True)
        saved = state | {"parser": parser.state_dict(), "optimizers": [each.state_dict() for each in optimizers]}
        torch.save(saved, state_file.with_suffix(".tmp"))
        state_file.with_suffix(".tmp").replace(state_file)

    weights = {name: weight.half() for name, weight in parser.state_dict().items()}
    description = json.dumps({"language": "en", "benepar": parser.config})
    save_file(weights, args.output / "benepar.safetensors", {"parser": description})
    parser.load_state_dict(weights)
    results = {
        "parameters": sum(weight.numel() for weight in weights.values()),
        "epochs": state["epoch"],
        "minutes": round(state["minutes"]),
        "validation": evaluate_parser(parser, validation),
        "test": evaluate_parser(parser, read_trees(args.treebank / "test.ptb.gz")),
    }
    (args.output / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
