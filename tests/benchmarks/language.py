"""Times LoRA on a loaded decoder beside an export with its branches written in, and generation.

The model has SmolLM2-135M's sizes, and random weights.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from peer_workloads import WithLora, decoder_config
from tokenizers import Tokenizer, models, pre_tokenizers

import benday

CONFIG = decoder_config()
PROMPT_TOKENS, NEW_TOKENS = 32, 96


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def show(what, peer, pairs):
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(other / own for own, other in pairs)
    print(f"{what}: {ours:.2f} s, and {theirs:.2f} s {peer}: {ratio:.2f}x", flush=True)


def training(folder, rounds):
    ids = np.random.default_rng(0).integers(0, CONFIG.vocab_size, (4, 256))
    batch = {"input_ids": ids, "attention_mask": np.ones_like(ids), "labels": ids}
    body = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    torch.onnx.export(
        WithLora(body),
        tuple(map(torch.tensor, batch.values())),
        folder / "written.onnx",
        dynamo=False,
        input_names=list(batch),
        output_names=["loss"],
        do_constant_folding=False,
    )
    optimizer = benday.optim.AdamW(lr=1e-4)
    trainers = [
        benday.Trainer(
            benday.models.load(folder), loss="next_token", optimizer=optimizer, lora=benday.LoRA()
        ),
        benday.Trainer(
            folder / "written.onnx", loss="loss", optimizer=optimizer, train=["*.lora_*"]
        ),
    ]
    pairs = [[timed(each.step, batch) for each in trainers] for _ in range(1 + rounds)]
    show("A LoRA step on 4 x 256 tokens", "with the branches written in", pairs[1:])


def generation(folder, rounds):
    """Both include the prompt, and Benday's time also all that it compiles."""
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(CONFIG.vocab_size)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    prompt = torch.arange(PROMPT_TOKENS)[None]
    words = [
        sys.executable,
        "-m",
        "benday",
        "generate",
        folder,
        " ".join(map(str, range(PROMPT_TOKENS))),
    ]

    def ours():
        result = subprocess.run(
            [*words, f"--max-new-tokens={NEW_TOKENS}", "--json"], capture_output=True, check=True
        )
        return json.loads(result.stdout)["seconds"]

    def theirs(model):
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
        )

    peers = [
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        for dtype in (torch.float32, torch.bfloat16)
    ]
    best = min(peers, key=lambda model: timed(theirs, model))
    pairs = [(ours(), timed(theirs, best)) for _ in range(rounds)]
    show(f"{NEW_TOKENS} new tokens", f"in transformers ({best.dtype})", pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["training", "generation"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaForCausalLM(CONFIG).bfloat16().save_pretrained(folder)
        for part in (training, generation):
            if args.only in (None, part.__name__):
                part(Path(folder), args.rounds)


if __name__ == "__main__":
    main()
