"""Pretrains one small BERT with PyTorch, and with Benday in each mode, from the same start.

As a program, it prints the loss curves for a text file.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from checkpoint_files import NO_DROPOUT, as_tensors

import benday
import popart
from benday.models import bert

MODES = ["trainer", "default", "pipelined", "phased"]
CLS, SEP, MASK = 1, 2, 3  # After the padding, which no passage has.
RATE, EPS, DECAY = 1e-3, 1e-6, 0.01
MICRO_BATCHES = 9  # Enough to fill the pipeline.


class Run:
    """Letters are the tokens. Each row masks as many, so that all micro-batches weigh alike."""

    def __init__(self, text, folder, steps, hidden, length, micro_batch):
        letters, tokens = np.unique(list(text), return_inverse=True)
        self.folder, self.length, self.micro_batch = folder, length, micro_batch
        random = np.random.default_rng(0)
        self.batches = [self._batch(tokens + MASK + 1, random) for _ in range(steps)]
        config = transformers.BertConfig(
            vocab_size=len(letters) + MASK + 1,
            hidden_size=hidden,
            intermediate_size=4 * hidden,
            num_hidden_layers=2,
            num_attention_heads=4,
            max_position_embeddings=length,
            **NO_DROPOUT,
        )
        torch.manual_seed(0)
        transformers.BertForPreTraining(config).save_pretrained(folder)

    def _batch(self, tokens, random):
        rows, half = MICRO_BATCHES * self.micro_batch, self.length // 2
        first, other = random.integers(0, len(tokens) - self.length, (2, rows, 1))
        unrelated = random.integers(0, 2, (rows, 1))
        types = np.tile(np.arange(self.length) >= half, (rows, 1)).astype(np.int64)
        ids = tokens[np.where(types & unrelated, other, first) + np.arange(self.length)]
        ids[:, 0], ids[:, [half - 1, -1]] = CLS, SEP
        ranks = (random.random(ids.shape) + (ids <= SEP)).argsort().argsort()
        masked = ranks < round(0.15 * self.length)
        return {
            "input_ids": np.where(masked, MASK, ids),
            "attention_mask": np.ones_like(ids),
            "token_type_ids": types,
            "labels": np.where(masked, ids, -100),
            "next_sentence_label": unrelated[:, 0],
        }

    def by_pytorch(self):
        model = transformers.BertForPreTraining.from_pretrained(self.folder).train()
        optimizer = torch.optim.AdamW(model.parameters(), RATE, eps=EPS, weight_decay=DECAY)
        losses = []
        for batch in self.batches:
            optimizer.zero_grad()
            loss = model(**as_tensors(batch)).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.array(losses)

    def by_trainer(self):
        model = bert.load(self.folder, "pretraining", loss=True)
        optimizer = benday.optim.AdamW(RATE, eps=EPS, weight_decay=DECAY)
        trainer = benday.Trainer(model, loss="loss", optimizer=optimizer, threads=1)
        return np.array([trainer.step(batch) for batch in self.batches])

    def session(self, mode):
        model = bert.load(
            self.folder,
            "pretraining",
            loss=True,
            batch_size=self.micro_batch,
            sequence_length=self.length,
            mode=mode,
            encoder_start_ipu=1,
            layers_per_ipu=[1],
        )
        values = {"defaultLearningRate": RATE, "defaultEps": EPS, "defaultWeightDecay": DECAY}
        return popart.TrainingSession(
            model.serialize(),
            popart.DataFlow(1, ["loss"]),
            "loss",
            popart.Adam({name: (value, True) for name, value in values.items()}),
            popart.DeviceManager().createCpuDevice(),
            userOptions=model.layout.session_options(accumulation=MICRO_BATCHES),
        )

    def by_benday(self, mode):
        if mode == "trainer":
            return self.by_trainer()
        session = self.session(mode)
        session.prepareDevice()
        session.weightsFromHost()
        anchors = session.initAnchorArrays()
        losses = []
        for batch in self.batches:
            session.run(popart.PyStepIO(batch, anchors))
            losses.append(anchors["loss"].mean())
        return np.array(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = Run(args.text.read_text(), folder, args.steps, hidden=64, length=32, micro_batch=2)
        truth = run.by_pytorch()
        shown = np.linspace(0, args.steps - 1, 4).astype(int)
        print("steps", shown + 1, "\npytorch", truth[shown].round(4), flush=True)
        for mode in MODES:
            losses = run.by_benday(mode)
            worst = np.abs(losses - truth).max()
            print(mode, losses[shown].round(4), f"largest difference {worst:.1e}", flush=True)


if __name__ == "__main__":
    main()
