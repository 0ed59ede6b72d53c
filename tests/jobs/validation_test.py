"""Splits, the best epoch, and what is written beside the model."""

import json
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from subjects import TOPICS, labelled, output_for, write_csv, write_encoder
from tensorboardX.proto.event_pb2 import Event
from tests.cli.command import refusal, report, succeed
from tests.frontend.models import assert_same_bits, initializers, normal, onnx_runtime, parse

import benday
from benday._cli.jobs.splits import hold_out

HEADER = ["text", "label"]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_stratified_and_keeps_groups(seed):
    random = np.random.default_rng(seed)
    strata = random.permutation(np.repeat(np.arange(6), [1, 2, 9, 20, 51, 300]))
    kept, held = hold_out(strata, None, 0.2, seed, Path())
    assert sorted(kept + held) == list(range(len(strata)))
    assert set(strata[kept]) == set(strata)
    assert np.abs(np.bincount(strata[held]) - 0.2 * np.bincount(strata)).max() < 1
    groups = random.integers(0, 60, len(strata))
    kept, held = hold_out(strata, groups, 0.2, seed, Path())
    assert not set(groups[kept]) & set(groups[held])


@pytest.fixture
def overfitting():
    """The validation labels follow the training data's in part, and so peak early."""
    write_encoder()
    write_csv("data.csv", HEADER, labelled(48, noise=0.6))
    write_csv("held.csv", HEADER, labelled(45, seed=1))
    return {"validation": "held.csv", "epochs": 40, "lr": 0.1, "threads": 1}


def merit(record):
    return record["validation_accuracy"], -record["validation_loss"]


def test_the_best_epoch_is_exported_and_patience_stops(overfitting):
    result = benday.train("encoder", "data.csv", "tuned.onnx", **overfitting)
    best = max(result["epochs"], key=merit)
    assert result["best_epoch"] == best["epoch"] < 30
    rows = labelled(45, seed=1)
    right = [
        [*TOPICS][output_for("tuned.onnx", text, "logits").argmax()] == label
        for text, label in rows
    ]
    assert np.mean(right) == pytest.approx(best["validation_accuracy"])
    assert np.mean(right) == pytest.approx(result["validation_accuracy"])
    assert [path.name for path in Path().glob("tuned*")] == ["tuned.onnx"]
    patient = benday.train("encoder", "data.csv", "patient.onnx", patience=3, **overfitting)
    assert len(patient["epochs"]) == patient["best_epoch"] + 3
    assert "needs --validation" in refusal(
        "train", "encoder", "data.csv", "--patience=2", "--out=a.onnx"
    )


def test_the_best_epoch_outlasts_an_interruption(overfitting):
    def interrupt(record):
        if record["epoch"] == 35:
            raise KeyboardInterrupt

    whole = benday.train("encoder", "data.csv", "whole.onnx", **overfitting)
    with pytest.raises(KeyboardInterrupt):
        benday.train("encoder", "data.csv", "tuned.onnx", callbacks=[interrupt], **overfitting)
    resumed = benday.train("encoder", "data.csv", "tuned.onnx", **overfitting)
    assert resumed["epochs"][0]["epoch"] == 35 > resumed["best_epoch"] == whole["best_epoch"]
    assert_same_bits(initializers("tuned.onnx"), initializers("whole.onnx"))


def test_events_for_tensorboard(overfitting):
    result = benday.train(
        "encoder", "data.csv", "tuned.onnx", log_dir="log", **overfitting | {"epochs": 3}
    )
    (path,) = Path("log").iterdir()
    content, values = path.read_bytes(), {}
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        values |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert Counter(tag for tag, _ in values)["step/loss"] == result["steps"]
    assert values["validation/loss", 2] == pytest.approx(result["epochs"][1]["validation_loss"])


def test_a_folder_has_all_that_loaders_need():
    write_encoder(
        **{"config.json": {"architectures": ["BertModel"], "model_type": "bert", "hidden_size": 8}}
    )
    data = write_csv("data.csv", HEADER, labelled(30))
    succeed("train", "encoder", data, "--epochs=1", "--max-length=9", "--out=tuned")
    config = json.loads(Path("tuned/config.json").read_text())
    assert config["id2label"] == {"0": "food", "1": "travel", "2": "weather"}
    assert (config["model_type"], config["architectures"]) == (
        "bert",
        ["BertForSequenceClassification"],
    )
    assert json.loads(Path("tuned/tokenizer_config.json").read_text())["model_max_length"] == 9
    (row,) = report("run", "tuned", "rain")["predictions"]
    assert row["label"] == [*TOPICS][output_for("tuned/onnx/model.onnx", "rain", "logits").argmax()]
    assert "would overwrite the model" in refusal("train", "encoder", data, "--out=encoder")
    assert "would overwrite the model" in refusal("train", "tuned", data, "--out=tuned/")
    Path("tuned/model.safetensors").touch()
    assert "would be taken for the new model" in refusal("train", "encoder", data, "--out=tuned")


@pytest.mark.parametrize("opset", [11, 17])
def test_int8_is_a_quarter_and_its_cost_is_true(opset):
    graph = """(int64[n] ids) => (float[n, 3] logits) {
        rows = Gather(table, ids)
        linear = MatMul(rows, first)
        hidden = Tanh(linear)
        logits = Gemm<transB = 1>(hidden, second, bias)
    }"""
    weights = {
        "table": normal(500, 128),
        "first": normal(128, 512, scale=0.1),
        "second": normal(3, 512, scale=0.1),
    }
    weights["first"][:, 7] *= 100  # One scale for all the columns would lose the others.
    onnx.save(parse(graph, weights | {"bias": normal(3)}, opset), "model.onnx")
    ids = np.arange(500)
    np.savez("data.npz", ids=ids, labels=ids % 3)
    flags = ["--validation=data.npz", "--epochs=2", "--quantize=int8", "--out=tuned"]
    found = report("train", "model.onnx", "data.npz", *flags)["quantized"]
    floats, small = Path("tuned/onnx/model.onnx"), Path("tuned/onnx/model_quantized.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert found["bytes"] == small.stat().st_size < 0.27 * floats.stat().st_size
    exact, rounded = (onnx_runtime(path, {"ids": ids})["logits"] for path in (floats, small))
    assert np.abs(rounded - exact).mean() < 0.03 * np.abs(exact).mean()
    for key, scores in [("float_measures", exact), ("measures", rounded)]:
        assert found[key]["accuracy"] == pytest.approx(
            np.mean(scores.argmax(1) == ids % 3), abs=0.01
        )
