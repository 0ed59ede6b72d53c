"""Fine-tunes a Hugging Face BERT to classify texts, and writes a checkpoint of the same kind.

`benday train CHECKPOINT DATA` does this too, and reads more kinds of file.
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import benday
from benday.models import bert

BATCH_SIZE = 32
MAX_LENGTH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or an id like google-bert/bert-base-uncased")
    parser.add_argument("data", type=Path, help="a text, a tab and a label on each line")
    parser.add_argument("--out", type=Path, default=Path("tuned"), help="the folder to write")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-5, help="the peak learning rate")
    args = parser.parse_args()

    lines = args.data.read_text(encoding="utf-8-sig").split("\n")
    rows = [line.strip().rsplit("\t", 1) for line in lines if line.strip()]
    if len(rows) < 5 or any(len(row) != 2 for row in rows):
        raise SystemExit(f"'{args.data}' needs five lines or more, each with a text, tab and label")
    labelled = dict(rows)  # No text is both learned and held out.
    classes, labels = np.unique(list(labelled.values()), return_inverse=True)
    model = bert.load(args.checkpoint, "classification", num_labels=len(classes))

    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    tokenizer.enable_truncation(min(MAX_LENGTH, model.config.max_position_embeddings))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(list(labelled))
    arrays = {
        "input_ids": np.array([row.ids for row in encoded]),
        "attention_mask": np.array([row.attention_mask for row in encoded]),
        "token_type_ids": np.array([row.type_ids for row in encoded]),
        "labels": labels,
    }
    parts = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    held_out, data = ({name: array[part] for name, array in arrays.items()} for part in parts)

    steps = args.epochs * -(-len(data["labels"]) // BATCH_SIZE)
    optimizer = benday.optim.AdamW(benday.optim.linear(args.lr, steps, warmup=steps // 10))
    trainer = benday.Trainer(model, loss="cross_entropy", optimizer=optimizer, clip_norm=1.0)
    history = trainer.fit(data, BATCH_SIZE, args.epochs, held_out)

    bert.save(model, args.out, trainer.parameters(), classes=classes.tolist())
    print(f"wrote {args.out}: {history[-1]['validation_accuracy']:.1%} of held-out texts are right")


if __name__ == "__main__":
    main()
