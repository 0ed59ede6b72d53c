"""Tiny language models, and comparisons with what transformers and PEFT make of them."""

import copy
import json

import numpy as np
import onnx
import onnxruntime
import peft
import pytest
import torch
import transformers

import benday

WORDS, STEP = 67, 0.1
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}


def network(kind="llama", noise=0.15, **changes):
    torch.manual_seed(3)
    fields = copy.deepcopy(SIZES | {"vocab_size": WORDS} | changes)
    config = transformers.AutoConfig.for_model(kind, **fields)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        weight.data += noise * torch.randn_like(weight)
    return model


def loaded(model, folder, **options):
    model.save_pretrained(folder, **options)
    return benday.models.load(folder)


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_peft(model, targets="all-linear", **changes):
    config = peft.LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": targets} | changes)
    return peft.get_peft_model(copy.deepcopy(model), config).eval()


def lora(**changes):
    return benday.LoRA(3, 5, **changes)


def trainer_of(model, loss="next_token", **options):
    return benday.Trainer(model, loss=loss, optimizer=benday.optim.SGD(STEP), threads=2, **options)


def batch_of(*lengths, left=False, words=WORDS):
    """The first two tokens of a row are its prompt."""
    random, places = np.random.default_rng(sum(lengths)), np.arange(max(lengths))
    lengths = np.array(lengths)[:, None]
    places = places - (len(places) - lengths if left else 0 * lengths)
    mask = (places >= 0) & (places < lengths)
    ids = random.integers(0, words, mask.shape)
    labels = np.where(mask & (places >= 2), ids, -100)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": labels}


def forward(model, batch):
    mask = torch.tensor(batch["attention_mask"])
    tensors = {name: torch.tensor(array) for name, array in batch.items()}
    return model(**tensors, position_ids=mask.cumsum(1) - mask)


def learned(model):
    names = {}
    for name, weight in model.named_parameters():
        name = name.removeprefix("base_model.model.").replace(".modules_to_save.default", "")
        names[name.removesuffix(".default.weight")] = weight
    return {name: weight for name, weight in names.items() if weight.requires_grad}


def assert_close(got, want, what="", within=3e-4):
    want = want.detach().numpy() if torch.is_tensor(want) else want
    assert got.shape == want.shape, what
    np.testing.assert_allclose(got, want, 0, within * np.abs(want).max(), False, what)


def adopt(model, trainer):
    ours, theirs = trainer.parameters(), learned(model)
    assert ours.keys() == theirs.keys()
    for name, weight in theirs.items():
        weight.data = torch.tensor(ours[name])


def assert_trains_like(trainer, model, batch, run=forward, within=3e-4):
    """For two steps, as A has no gradient while B is zero. `model` ends with the same weights."""
    for _ in range(2):
        adopt(model, trainer)
        model.zero_grad()
        (loss := run(model, batch).loss).backward()
        for name, gradient in trainer.gradients(batch).items():
            assert_close(gradient, learned(model)[name].grad, name, within)
        assert trainer.step(batch) == pytest.approx(loss.item(), rel=within / 10)
    adopt(model, trainer)


def exported(trainer, folder):
    trainer.export(folder / "tuned.onnx")
    return onnx.load(folder / "tuned.onnx")


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    return lambda feed: dict(
        zip(
            outputs, session.run(None, {each.name: feed[each.name] for each in inputs}), strict=True
        )
    )


def assert_decodes_like(file, model):
    """In ONNX Runtime: nine tokens, and then two more through the cache, one at a time."""
    batch, run, config = batch_of(11), runtime(file), model.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    empty = np.zeros((1, config.num_key_value_heads, 0, size), np.float32)
    feed, logits = {each.name: empty for each in file.graph.input}, []
    for start, end in [(0, 9), (9, 10), (10, 11)]:
        feed["input_ids"], feed["position_ids"] = (
            batch["input_ids"][:, start:end],
            np.arange(start, end)[None],
        )
        feed["attention_mask"], feed["use_cache_branch"] = (
            np.ones((1, end), int),
            np.array([start > 0]),
        )
        outputs = run(feed)
        logits.append(outputs.pop("logits"))
        feed |= {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
    assert_close(np.concatenate(logits, 1), forward(model, batch).logits)
