"""Loading and saving Hugging Face checkpoints, against `transformers`."""

import json
import re
import shutil
import warnings

import numpy as np
import pytest
import torch
from checkpoint_files import (
    INPUTS,
    NO_DROPOUT,
    SIZES,
    as_tensors,
    assert_close,
    change_config,
    change_weights,
    outputs_of,
    random_model,
    reload,
)

import benday
from benday.models import bert

ARCHITECTURES = {
    "encoder": "BertModel",
    "classification": "BertForSequenceClassification",
    "squad": "BertForQuestionAnswering",
    "pretraining": "BertForPreTraining",
}
LABELS = {
    "classification": {"labels": np.array([1, 0, 1])},
    "squad": {"start_positions": np.array([5, 0, 1]), "end_positions": np.array([6, 3, 1])},
    "pretraining": {
        "labels": np.where(INPUTS["attention_mask"] & INPUTS["token_type_ids"], 9, -100),
        "next_sentence_label": np.array([0, 1, 1]),
    },
}


def run(model):
    return benday.Runner(model, threads=1).run(INPUTS)


def trainer_of(model, loss="cross_entropy", **options):
    return benday.Trainer(model, loss=loss, optimizer=benday.optim.SGD(0.1), threads=1, **options)


def write(folder, architecture="BertForPreTraining", **settings):
    model = random_model(architecture, **settings)
    model.save_pretrained(folder)
    return model


def refusal(*arguments, **options):
    with pytest.raises(benday.Error) as caught:
        bert.load(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("task", ARCHITECTURES)
def test_each_task_gives_the_outputs_of_transformers(tmp_path, task):
    expected = outputs_of(write(tmp_path, ARCHITECTURES[task]))
    with warnings.catch_warnings(action="error"):
        model = bert.load(tmp_path, task)
    assert (model.initialized, model.unused) == ([], [])
    for _ in range(2):  # A runner does not use the model up.
        assert_close(run(model), expected)
    assert_close(run(bert.load(str(tmp_path), task, split_qkv=False)), expected)


@pytest.mark.parametrize("activation", ["gelu_new", "relu", "quick_gelu"])
def test_activation_and_epsilon_come_from_the_config(tmp_path, activation):
    source = write(tmp_path, hidden_act=activation, layer_norm_eps=0.1, type_vocab_size=3)
    assert_close(run(bert.load(tmp_path, "pretraining")), outputs_of(source))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_shards_of_halves_load_as_float32(tmp_path, dtype):
    source = random_model("BertForPreTraining").to(dtype)
    source.save_pretrained(tmp_path, max_shard_size=3000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    outputs = run(bert.load(tmp_path, "pretraining"))
    assert outputs["prediction_logits"].dtype == np.float32
    assert_close(outputs, outputs_of(source.float()))
    lost = next(tmp_path.glob("model-00002-*"))
    lost.unlink()
    assert lost.name in refusal(tmp_path, "pretraining")


def with_old_names(weights):
    old = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    renamed = {re.sub("|".join(old), lambda m: old[m[0]], n): w for n, w in weights.items()}
    return renamed | {"bert.embeddings.position_ids": torch.arange(32)[None]}


TABLE, BIAS = "bert.embeddings.word_embeddings.weight", "cls.predictions.bias"
ALIASES = {TABLE: "cls.predictions.decoder.weight", BIAS: "cls.predictions.decoder.bias"}


@pytest.mark.parametrize(
    "change",
    [
        with_old_names,
        lambda weights: {name.removeprefix("bert."): w for name, w in weights.items()},
        lambda weights: weights | {alias: weights[n].clone() for n, alias in ALIASES.items()},
        lambda weights: {ALIASES.get(name, name): w for name, w in weights.items()},
    ],
    ids=["old", "unprefixed", "tied twice", "only the decoder"],
)
def test_other_spellings_of_the_names_load(tmp_path, change):
    expected = outputs_of(write(tmp_path))
    change_weights(tmp_path, change)
    model = bert.load(tmp_path, "pretraining")
    assert (model.initialized, model.unused) == ([], [])
    assert_close(run(model), expected)


def test_a_new_head_and_unused_weights_are_reported(tmp_path):
    source = write(tmp_path, "BertForMaskedLM")
    with pytest.warns(UserWarning) as warned:
        model = bert.load(tmp_path, "classification", num_labels=5)
    assert model.initialized == [
        f"{module}.{kind}"
        for module in ["bert.pooler.dense", "classifier"]
        for kind in ["weight", "bias"]
    ]
    assert len(model.unused) == 5
    assert all(name.startswith("cls.predictions.") for name in model.unused)
    said = " ".join(str(warning.message) for warning in warned)
    assert all(name in said for name in model.initialized + model.unused)
    assert run(model)["logits"].shape == (3, 5)
    words = run(bert.load(tmp_path, "pretraining", pooler=False))["prediction_logits"]
    assert_close({"logits": words}, outputs_of(source))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_classifier_is_kept_only_if_it_fits(tmp_path):
    write(tmp_path, "BertForSequenceClassification", id2label=dict(enumerate("abc")))
    assert bert.load(tmp_path, "classification", num_labels=3).classes == ["a", "b", "c"]
    other = bert.load(tmp_path, "classification", num_labels=4)
    assert (other.classes, sorted(other.initialized)) == ([], other.unused)
    assert other.unused == ["classifier.bias", "classifier.weight"]
    first, second = (bert.load(tmp_path, "classification", num_labels=4, seed=s) for s in (0, 1))
    assert_close(run(first), run(other))
    assert not np.allclose(run(first)["logits"], run(second)["logits"])
    write(tmp_path, "BertForTokenClassification")
    assert "classifier.weight" in bert.load(tmp_path, "classification").unused


def test_every_faulty_weight_is_named_at_once(tmp_path):
    write(tmp_path)
    layer = "bert.encoder.layer.1."

    def damage(weights):
        del weights[layer + "attention.self.key.bias"]
        weights[layer + "intermediate.dense.weight"] = torch.zeros(16, 24)
        weights[layer + "output.dense.bias"] = torch.zeros(16, dtype=torch.int8)
        weights["cls.seq_relationship.bias"] = torch.zeros(3)
        return weights

    change_weights(tmp_path, damage)
    for split in [True, False]:
        message = refusal(tmp_path, "pretraining", split_qkv=split)
        assert f"lacks '{layer}attention.self.key.bias'" in message
        assert f"'{layer}intermediate.dense.weight' has shape [16,24] (not [24,16])" in message
        assert f"'{layer}output.dense.bias' holds int8" in message
        assert "'cls.seq_relationship.bias' has shape [3]" in message


def test_weights_that_contradict_each_other_are_refused(tmp_path):
    write(tmp_path)
    change_weights(tmp_path, lambda weights: weights | {ALIASES[TABLE]: torch.zeros(50, 16)})
    assert "not tied" in refusal(tmp_path, "pretraining")
    change_weights(tmp_path, lambda w: w | {"embeddings.LayerNorm.gamma": torch.ones(16)})
    assert "are the same weight" in refusal(tmp_path, "encoder")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"position_embedding_type": "relative_key"}, "position_embedding_type is 'relative_key'"),
        ({"model_type": "roberta"}, "model_type is 'roberta'"),
        ({"model_type": None, "architectures": ["GPT2Model"]}, "GPT2Model"),
        ({"is_decoder": True}, "is_decoder"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"tie_word_embeddings": False}, "not tied"),
        ({"hidden_act": "mish"}, "hidden_act: there is no activation 'mish'"),
        ({"hidden_size": "16"}, 'hidden_size must be an integer, not "16"'),
        ({"hidden_size": -16}, "hidden_size must be from 1"),
        ({"num_attention_heads": 3}, "must divide"),
        ({"id2label": {"1": "a"}}, "id2label has no entry for 0"),
        ({"num_hidden_layers": 4}, "lacks 'bert.encoder.layer.2."),
        ({"vocab_size": 2**24}, f"'{TABLE}' has shape [50,16]"),
    ],
)
def test_a_wrong_config_is_refused_by_its_entry(tmp_path, entries, message):
    write(tmp_path)
    change_config(tmp_path, **entries)
    assert message in refusal(tmp_path, "pretraining")


def test_a_config_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path):
    expected = outputs_of(write(tmp_path, "BertModel"))
    path = tmp_path / "config.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_close(run(bert.load(tmp_path, "encoder")), expected)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", lambda data: data[:-9], "not valid JSON"),
        ("config.json", lambda data: b"", "not valid JSON"),
        ("config.json", lambda data: data.decode().encode("utf-16"), "not in UTF-8"),
        ("config.json", lambda data: b"[]", "JSON object"),
        ("config.json", lambda data: b'{"a":' + b"[" * 10**5 + b"]" * 10**5 + b"}", "too deeply"),
        ("config.json", None, "No such file"),
        ("model.safetensors", lambda data: data[:-9], "truncated"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "not a safetensors file"),
        ("model.safetensors", None, "save_pretrained"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, damage, message):
    write(tmp_path)
    path = tmp_path / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    error = refusal(tmp_path, "encoder")
    assert file in error
    assert message in error


def test_wrong_arguments_are_refused(tmp_path):
    write(tmp_path)
    assert "no task 'ner'" in refusal(tmp_path, "ner")
    assert "num_labels" in refusal(tmp_path, "squad", num_labels=3)
    assert "hiden_size" in refusal(tmp_path, "encoder", hiden_size=3)
    assert "is not a folder" in refusal(tmp_path / "absent", "encoder")
    assert "must be a path" in refusal(None, "encoder")


@pytest.mark.parametrize(
    "active", [None, "hidden_dropout_prob", "attention_probs_dropout_prob"], ids=str
)
def test_dropout_follows_the_config_in_training_only(tmp_path, active):
    settings = NO_DROPOUT | ({active: 0.5} if active else {})
    source = write(tmp_path, "BertForSequenceClassification", **settings)
    model = bert.load(tmp_path, "classification")
    trainer, batch = trainer_of(model), INPUTS | LABELS["classification"]
    assert_close(run(model), outputs_of(source))
    assert_close(trainer.predict(INPUTS), outputs_of(source))
    without_dropout = pytest.approx(outputs_of(source, batch)["loss"], rel=1e-4)
    assert (trainer.step(batch) == without_dropout) == (active is None)


@pytest.mark.parametrize(
    ("own", "hidden", "ratio"), [(0.5, 0.0, 0.5), (0.0, 0.5, 0), (None, 0.25, 0.25)]
)
def test_the_classifier_has_a_dropout_of_its_own(tmp_path, own, hidden, ratio):
    """For one row, what it drops shows as rows of zeros in the gradient of the classifier."""
    settings = {"hidden_size": 400, "num_hidden_layers": 1, "hidden_dropout_prob": hidden}
    write(tmp_path, "BertForSequenceClassification", classifier_dropout=own, **settings)
    model = bert.load(tmp_path, "classification")
    row = {name: array[:1] for name, array in INPUTS.items()} | {"sens/logits": np.ones((1, 2))}
    slope = trainer_of(model, benday.loss.sens()).gradients(row)["Classifier/W"]
    assert np.mean(slope == 0) == pytest.approx(ratio, abs=0.08 * (ratio > 0))
    bert.save(bert.build(model.config, "classification"), tmp_path / "saved")
    assert reload(tmp_path / "saved").dropout.p == ratio


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"problem_type": "regression", "num_labels": 3}, "problem_type is 'regression'"),
        ({"problem_type": "multi_label_classification"}, "problem_type is 'multi_label"),
        ({"num_labels": 1}, "zero for one class"),
    ],
)
def test_a_cross_entropy_is_not_built_for_another_problem(tmp_path, settings, cause):
    source = write(tmp_path, "BertForSequenceClassification", **settings)
    assert cause in refusal(tmp_path, "classification", loss=True)
    assert_close(run(bert.load(tmp_path, "classification")), outputs_of(source))


def test_metadata_may_be_null(tmp_path):
    source = write(tmp_path, "BertModel")
    path = tmp_path / "model.safetensors"
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]) | {"__metadata__": None}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    assert_close(run(bert.load(tmp_path)), outputs_of(source))


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("task", LABELS)
def test_trained_weights_are_saved_as_pytorch_would_have_them(tmp_path, task, split):
    source = write(tmp_path / "before", ARCHITECTURES[task], **NO_DROPOUT)
    model = bert.load(tmp_path / "before", task, loss=True, split_qkv=split)
    trainer = trainer_of(model, "loss", freeze=["Embedding/Positional_Dict"])
    source.bert.embeddings.position_embeddings.requires_grad_(False)
    optimizer = torch.optim.SGD(source.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        loss = source(**as_tensors(INPUTS | LABELS[task])).loss
        assert trainer.step(INPUTS | LABELS[task]) == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        optimizer.step()
    bert.save(model, tmp_path / "after", trainer.parameters())
    saved = reload(tmp_path / "after")
    assert type(saved) is type(source)
    assert_close(saved.state_dict(), source.state_dict())
    assert_close(outputs_of(saved), trainer.predict(INPUTS))


def test_saving_keeps_the_tokenizer_and_names_new_classes(tmp_path):
    before, after = tmp_path / "before", tmp_path / "new/after"
    write(before, "BertForSequenceClassification", id2label={0: "no", 1: "yes"}, pad_token_id=4)
    (before / "vocab.txt").write_text("[PAD]\n")
    change_config(before, problem_type="multi_label_classification")
    model = bert.load(before, "classification")
    bert.save(model, before)  # Over its own files.
    assert reload(before).config.id2label == {0: "no", 1: "yes"}
    assert reload(before).config.problem_type == "multi_label_classification"
    shutil.rmtree(before)

    trainer = trainer_of(model, num_classes=3)
    bert.save(model, after, trainer.parameters(), classes=["a", "b", "c"])
    saved = reload(after)
    assert (saved.config.label2id, saved.config.pad_token_id) == ({"a": 0, "b": 1, "c": 2}, 4)
    assert (after / "vocab.txt").read_text() == "[PAD]\n"
    assert_close(outputs_of(saved), trainer.predict(INPUTS))


@pytest.mark.parametrize("task", ["encoder", "pretraining"])
def test_a_model_from_scratch_in_graphcores_dialect_is_saved(tmp_path, task):
    config = bert.Config.graphcore(**SIZES, sequence_length=7, dtype="float32", training=False)
    model = bert.build(config, task, seed=3)
    bert.save(model, tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["hidden_act"] == "gelu_new"
    assert_close(outputs_of(reload(tmp_path)), run(model))


def test_what_transformers_cannot_hold_is_not_saved(tmp_path):
    encoder = bert.build(bert.Config.hugging_face(**SIZES), "encoder")
    pooled = trainer_of(encoder.copy(), num_classes=2).parameters()
    relative = bert.build(bert.Config.hugging_face(**SIZES, positions="relative"), "encoder")
    for arguments, options, message in [
        ((encoder, tmp_path, pooled), {}, "no place for 'classifier.bias'"),
        ((encoder, tmp_path, {"NSP/PoolB": np.ones(3)}), {}, r"'NSP/PoolB' has shape \[3\]"),
        ((encoder, tmp_path, {"NSP/PoolB": np.full(16, np.nan)}), {}, "'NSP/PoolB' is not finite"),
        ((encoder, tmp_path), {"classes": ["a"]}, "1 classes are named"),
        ((relative, tmp_path), {}, "relative positions"),
        (("model.onnx", tmp_path), {}, "model must be"),
    ]:
        with pytest.raises(benday.Error, match=message):
            bert.save(*arguments, **options)
    assert not list(tmp_path.iterdir())
