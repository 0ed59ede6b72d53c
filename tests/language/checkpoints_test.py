"""Decoders from safetensors, and the loss on next tokens."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from decoders import (
    WORDS,
    assert_close,
    assert_decodes_like,
    assert_trains_like,
    batch_of,
    change_json,
    exported,
    forward,
    loaded,
    lora,
    network,
    trainer_of,
    with_peft,
)

import benday

LONGER = {"factor": 3.0, "rope_theta": 50.0, "original_max_position_embeddings": 24}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 3.0}
YARN = {
    "rope_type": "yarn",
    "mscale": 1.0,
    "mscale_all_dim": 0.5,
    "truncate": False,
    "beta_fast": 2,
}
MIXED = {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}
VARIANTS = {
    "tied, with biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "llama3": ("llama", {"rope_parameters": LONGER | LLAMA3, "num_key_value_heads": 1}),
    "yarn": ("qwen2", {"rope_parameters": LONGER | YARN, "hidden_act": "gelu_pytorch_tanh"}),
    "a window": ("mistral", {"sliding_window": 3, "num_key_value_heads": 4, "hidden_act": "relu"}),
    "some windows": ("qwen3", MIXED | {"sliding_window": 5, "head_dim": 12, "hidden_act": "gelu"}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_weights_train_as_in_transformers(variant, tmp_path):
    kind, fields = VARIANTS[variant]
    model = network(kind, **fields)
    trainer = trainer_of(loaded(model, tmp_path))
    assert_trains_like(trainer, model, batch_of(60, 17, 3))
    assert_decodes_like(exported(trainer, tmp_path), model)


def test_a_config_of_transformers_4(tmp_path):
    model = network(rope_parameters={"rope_type": "linear", "factor": 2.5, "rope_theta": 30.0})
    model.save_pretrained(tmp_path)
    older = {
        "rope_parameters": None,
        "rope_theta": 30,
        "rope_scaling": {"type": "linear", "factor": 2.5},
    }
    change_json(tmp_path / "config.json", **older)
    batch = batch_of(20)
    assert_close(
        trainer_of(benday.models.load(tmp_path)).predict(batch)["logits"],
        forward(model, batch).logits,
    )


@pytest.mark.parametrize("adapts", [False, True])
def test_halves_that_change_are_exported_in_float32(adapts, tmp_path):
    model = network(tie_word_embeddings=True)
    frequencies = model.model.rotary_emb.inv_freq
    decoder = loaded(model.bfloat16(), tmp_path, max_shard_size="10KB")
    model.float().model.rotary_emb.inv_freq = frequencies
    model = with_peft(model) if adapts else model
    trainer = trainer_of(decoder, lora=lora() if adapts else None)
    assert_trains_like(trainer, model, batch_of(12, 7))
    assert_decodes_like(exported(trainer, tmp_path), model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma"}, "model_type is 'gemma'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope_type is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "positive factor"),
        ({"rope_parameters": None, "partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"quantization_config": {}}, "quantization_config"),
        ({"attention_bias": True}, r"lacks '.*q_proj\.bias'"),
        ({"num_hidden_layers": 1}, r"layers\.1.*no place"),
        ({"intermediate_size": 40}, r"gate_proj.*\[40,32\]"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"hidden_size": "wide"}, "hidden_size must be an integer"),
    ],
)
def test_what_would_compute_something_else_is_refused(change, cause, tmp_path):
    network().save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", **change)
    with pytest.raises(benday.Error, match=cause):
        benday.models.load(tmp_path)


def test_a_tied_matrix_may_be_stored_under_both_names(tmp_path):
    network(tie_word_embeddings=True).save_pretrained(tmp_path)
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    assert json.loads((tmp_path / "config.json").read_text())["tie_word_embeddings"]
    assert "lm_head.weight" not in trainer_of(benday.models.load(tmp_path)).parameters()


def test_attention_dropout_acts_only_in_training(tmp_path):
    model, batch = network(attention_dropout=0.5), batch_of(9)
    trainer, expected = trainer_of(loaded(model, tmp_path)), forward(model, batch).loss.item()
    assert trainer.evaluate(batch, progress=False)["loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.step(batch) != pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"accumulate": 3}, {"replicas": 2}, {"device": "reference"}]
)
def test_each_scored_token_weighs_the_same(options, tmp_path):
    model, batch = network(), batch_of(15, 2, 9, 4, 11, left=True)
    batch["attention_mask"][0, 5] = batch["labels"][0, 6] = 0
    trainer, model = trainer_of(loaded(model, tmp_path), lora=lora(), **options), with_peft(model)
    assert_trains_like(trainer, model, batch)
    loss = forward(model, batch).loss
    figures = trainer.evaluate(batch, 2, progress=False)
    assert figures == pytest.approx(
        {"loss": loss.item(), "perplexity": torch.exp(loss).item()}, rel=1e-4
    )
    assert trainer.step(batch | {"labels": np.full_like(batch["labels"], -100)}) == 0


def test_inputs_that_are_given_are_not_filled(tmp_path):
    model, batch = network(), batch_of(8)
    trainer, ids = trainer_of(loaded(model, tmp_path)), batch["input_ids"]
    first = trainer.predict({"input_ids": ids[:, :5]})
    past = {
        name.replace("present", "past_key_values"): x
        for name, x in first.items()
        if name != "logits"
    }
    assert_close(
        trainer.predict(past | {"input_ids": ids[:, 5:]})["logits"],
        forward(model, batch).logits[:, 5:],
    )
    spread = 3 * np.arange(8)[None]
    expected = model(torch.tensor(ids), torch.ones(1, 8), torch.tensor(spread)).logits
    assert_close(trainer.predict({"input_ids": ids, "position_ids": spread})["logits"], expected)
    for wrong, cause in [
        ({"labels": ids[:, 1:]}, r"labels of \[batch, length\]"),
        ({"labels": ids + WORDS}, "label"),
        ({"attention_mask": ids[:, 1:]}, "attention_mask has shape"),
    ]:
        with pytest.raises(benday.Error, match=cause):
            trainer.step(batch | wrong)
