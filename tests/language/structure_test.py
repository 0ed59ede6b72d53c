"""The compiler finds a decoder's parts in an ordinary export, and its memory grows linearly."""

import re

import numpy as np
import onnx
import pytest
import torch
import transformers
from decoders import (
    assert_close,
    assert_trains_like,
    batch_of,
    loaded,
    lora,
    network,
    runtime,
    trainer_of,
    with_peft,
)
from torch import nn

import benday

NAMES = ["input_ids", "attention_mask"]


class Logits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.model, self.lm_head = inner.model, inner.lm_head

    def forward(self, ids, mask):
        return self.lm_head(self.model(ids, mask, use_cache=False)[0])


class WholeLogits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids, mask):
        return self.inner(ids, attention_mask=mask, use_cache=False).logits


def export(module, path):
    example = batch_of(80, 5)
    torch.onnx.export(
        module.eval(),
        tuple(torch.tensor(example[name]) for name in NAMES),
        path,
        dynamo=False,
        input_names=NAMES,
        output_names=["logits"],
        dynamic_axes={name: [0, 1] for name in NAMES},
    )


def assert_runs_on_left_padding(path, length):
    """Such padding sees no key, and what it gives then is the model's own affair."""
    inputs = {name: batch_of(length, 4, left=True)[name] for name in NAMES}
    source = onnx.load(path)
    assert_close(benday.Runner(source).run(inputs)["logits"], runtime(source)(inputs)["logits"])


def ops_of(trainer, batch, after="simplify_recognized"):
    return trainer._native.dump_ir(batch, after)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("length", [9, 300])
def test_an_export_becomes_composites(attention, length, tmp_path):
    model = network("mistral", sliding_window=70, attn_implementation=attention)
    model.set_attn_implementation(attention)
    export(Logits(model), tmp_path / "m.onnx")
    trainer, batch = trainer_of(tmp_path / "m.onnx", lora=lora()), batch_of(length, length - 4, 3)
    text = ops_of(trainer, batch)
    counts = {
        op: len(re.findall(rf"= {op}\(", text))
        for op in ("rms_norm", "rotary", "gate", "attention")
    }
    assert counts == {"rms_norm": 5, "rotary": 4, "gate": 2, "attention": 2}
    assert f"band=[{max(1 - length, -69)},0]" in text
    assert f",{length},{length}]" not in text
    assert_trains_like(trainer, with_peft(model), batch)
    assert_runs_on_left_padding(tmp_path / "m.onnx", length)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("bloom", {}),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 70}),
    ],
)
def test_older_decoders_hold_no_square(kind, fields, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=network().config.vocab_size, **sizes, **fields
    )
    export(WholeLogits(transformers.AutoModelForCausalLM.from_config(config)), tmp_path / "m.onnx")
    text = ops_of(trainer_of(tmp_path / "m.onnx"), batch_of(600, 3))
    assert text.count("= attention(") == 2
    assert ",600,600]" not in text
    assert_runs_on_left_padding(tmp_path / "m.onnx", 600)


def test_memory_grows_linearly(tmp_path):
    trainer = trainer_of(loaded(network(), tmp_path), lora=lora())
    short, long = (trainer.plan(batch_of(length)).arena_bytes for length in (1024, 8192))
    assert long < 8.5 * short


@pytest.mark.parametrize("tied", [True, False])
def test_many_logits_are_never_held_at_once(tmp_path, tied):
    words = 100_000
    model = network(vocab_size=words, num_hidden_layers=1, tie_word_embeddings=tied)
    trainer, batch = (
        trainer_of(loaded(model, tmp_path), lora=lora()),
        batch_of(200, 190, words=words),
    )
    assert "linear_cross_entropy" in ops_of(trainer, batch, "recognize_output_layer")
    assert trainer.plan(batch).arena_bytes < 0.1 * 4 * words * np.sum(batch["labels"] >= 0)
    assert_trains_like(trainer, with_peft(model), batch)
