"""Pretrains a small BERT to fill in the masked words of a text file, from nothing but that file.

It writes a Hugging Face checkpoint, for `transformers`, `benday train` or bert_fine_tuning.py.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import BertWordPieceTokenizer

import benday
from benday.models import bert

Array = NDArray[Any]

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_, _, CLS, SEP, MASK = range(len(SPECIAL_TOKENS))
MASKED_SHARE = 0.15
HEAD_SIZE = 32
REPORTS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file in UTF-8")
    parser.add_argument("--out", type=Path, default=Path("pretrained"), help="the folder to write")
    for flag, default, meaning in [
        ("--steps", 2000, "updates"),
        ("--batch-size", 32, "passages in one update"),
        ("--length", 64, "tokens in a passage"),
        ("--vocabulary", 2000, "word pieces"),
        ("--layers", 2, "encoder layers"),
        ("--heads", 4, f"attention heads, each {HEAD_SIZE} wide"),
    ]:
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} ({default})")
    parser.add_argument("--lr", type=float, default=1e-3, help="the peak learning rate (0.001)")
    return parser.parse_args()


def masked_batch(
    tokens: Array, rows: int, config: bert.Config, random: np.random.Generator
) -> dict[str, Array]:
    """Random passages. Of the tokens to predict, 80% are masked, 10% replaced and 10% kept."""
    words = config.max_position_embeddings - 2
    starts = random.integers(0, len(tokens) - words + 1, (rows, 1))
    passages = tokens[starts + np.arange(words)]
    ids = np.pad(passages, [(0, 0), (1, 1)], constant_values=[(0, 0), (CLS, SEP)])
    positions = 1 + random.random((rows, words)).argsort()[:, : config.mask_tokens]
    labels = np.take_along_axis(ids, positions, axis=1)
    others = random.integers(len(SPECIAL_TOKENS), config.vocab_size, labels.shape)
    draw = random.random(labels.shape)
    shown = np.select([draw < 0.8, draw < 0.9], [MASK, others], labels)
    np.put_along_axis(ids, positions, shown, axis=1)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "masked_lm_positions": positions,
        "labels": labels,
    }


def main() -> None:
    args = parse_arguments()
    lines = args.text.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    tokenizer = BertWordPieceTokenizer()
    tokenizer.train_from_iterator(
        lines, args.vocabulary, special_tokens=SPECIAL_TOKENS, show_progress=False
    )
    # Only a tokenizer that starts with a vocabulary puts [CLS] and [SEP] around a text.
    tokenizer = BertWordPieceTokenizer(tokenizer.get_vocab())
    encoded = tokenizer.encode_batch(lines, add_special_tokens=False)
    tokens = np.array([token for line in encoded for token in line.ids], np.int64)
    tokens, held_out_tokens = np.split(tokens, [len(tokens) * 9 // 10])
    if len(held_out_tokens) < args.length:
        raise SystemExit(f"'{args.text}' is too short: it needs {10 * args.length} tokens")

    config = bert.Config.hugging_face(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=HEAD_SIZE * args.heads,
        intermediate_size=4 * HEAD_SIZE * args.heads,
        num_attention_heads=args.heads,
        num_hidden_layers=args.layers,
        max_position_embeddings=args.length,
        mask_tokens=max(1, round(MASKED_SHARE * args.length)),
    )
    model = bert.build(config, "pretraining", predicted="listed", pooler=False)
    rate = benday.optim.polynomial_decay(args.lr, args.steps, args.steps // 10, end=0, power=1)
    trainer = benday.Trainer(
        model.copy(),
        loss="cross_entropy",
        optimizer=benday.optim.AdamWeightDecay(rate, weight_decay=0.01),
        clip_tensor_norm=1.0,
    )

    random = np.random.default_rng(0)
    held_out = masked_batch(held_out_tokens, 256, config, random)
    for step in range(args.steps + 1):
        if step % max(1, args.steps // REPORTS) == 0 or step == args.steps:
            result = trainer.evaluate(held_out, progress=False)
            print(
                f"step {step}: held-out loss {result['loss']:.3f}, {result['accuracy']:.1%} right"
            )
        if step < args.steps:
            trainer.step(masked_batch(tokens, args.batch_size, config, random))

    bert.save(model, args.out, trainer.parameters())
    tokenizer.save(str(args.out / "tokenizer.json"))
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
