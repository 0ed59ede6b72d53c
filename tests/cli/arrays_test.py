"""The `benday` command on arrays, and `benday inspect`."""

import json
import os
import shutil
import signal
import subprocess
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import call, refusal, report, succeed
from tests.frontend.models import (
    assert_close,
    assert_same_bits,
    encoder,
    examples,
    initializers,
    mlp,
    mlp_weights,
    normal,
    onnx_runtime,
    parse,
    token_examples,
)

import benday

PLUGIN = Path("tests/cli/libbenday_twice.so").absolute()
TRAIN = ["train", "mlp.onnx", "data.npz", "--out", "out.onnx"]


@pytest.fixture(autouse=True)
def files():
    onnx.save(mlp(), "mlp.onnx")
    onnx.save(encoder(), "encoder.onnx")
    np.savez("data.npz", **examples(400))
    np.savez("held_out.npz", **examples(100, seed=1))


def command(*arguments, **environment):
    return subprocess.run(
        ["benday", *arguments], env=os.environ | environment, capture_output=True, text=True
    )


def test_version():
    assert succeed("--version").out == f"benday {benday.__version__}\n"


def test_defaults_train_a_small_model():
    result, held_out = report(*TRAIN, "--validation", "held_out.npz"), examples(100, seed=1)
    predicted = onnx_runtime("out.onnx", held_out)["y"].argmax(axis=1)
    assert result["validation_accuracy"] == np.mean(predicted == held_out["labels"]) > 0.9
    assert (result["rows"], result["validation_rows"]) == (400, 100)
    assert result["steps"] == 13 * len(result["epochs"])


def test_flags_mirror_trainer():
    succeed(
        *TRAIN,
        *["--epochs=2", "--batch-size=40", "--lr=0.3", "--seed=5", "--num-classes=4"],
        *["--optimizer=sgd", "--weight-decay=0.1", "--clip-norm=0.2", "--device=reference"],
        *["--loss=cross_entropy", "--output=y", "--accumulate=2", "--memory-budget=1MB"],
        *["--train", "fc1.*", "fc2.*", "--freeze", "fc1.bias"],
    )
    trainer = benday.Trainer(
        mlp(),
        loss="cross_entropy",
        optimizer=benday.optim.SGD(benday.optim.linear(0.3, 20, warmup=2), weight_decay=0.1),
        device="reference",
        num_classes=4,
        freeze=["fc1.bias"],
        clip_norm=0.2,
        seed=5,
        accumulate=2,
    )
    trainer.fit(examples(400), 40, 2)
    assert_same_bits(initializers("out.onnx"), mlp_weights() | trainer.parameters())


@pytest.mark.parametrize(
    ("labels", "loss"),
    [(normal(8, 3), "mse"), (normal(8, 3) > 0, "binary_cross_entropy")],
)
def test_labels_decide_the_default_loss(labels, loss):
    np.savez("data.npz", x=normal(8, 4), labels=labels)
    assert f"rows: {loss}," in succeed(*TRAIN, "--epochs=1").err


def test_encoder_gets_a_classifier_for_arrays_too():
    np.savez("data.npz", **token_examples(), labels=[0, 2, 1, 0])
    succeed("train", "encoder.onnx", *TRAIN[2:], "--epochs=1")
    assert onnx_runtime("out.onnx", token_examples())["logits"].shape == (4, 3)


def test_stopped_run_resumes_to_the_same_bits():
    onnx.save(mlp(dropout=True), "mlp.onnx")
    arguments = [*TRAIN, "--epochs=5"]

    class StopsInEpochThree(StringIO):
        def write(self, text):
            if "epoch 3/" in text and "epoch 3/" not in self.getvalue():
                super().write(text)
                signal.raise_signal(signal.SIGTERM)
            return super().write(text)

    stopped = call(*arguments, "--checkpoint=run", stderr=StopsInEpochThree)
    assert stopped.status == 130
    assert "benday: interrupted; the same command continues" in stopped.err
    assert not Path("out.onnx").exists()
    history = report(*arguments, "--checkpoint=run", "--resume")["epochs"]
    assert [record["epoch"] for record in history] == [3, 4, 5]
    resumed = initializers("out.onnx")
    succeed(*arguments)
    assert_same_bits(resumed, initializers("out.onnx"))


@pytest.mark.parametrize("batch", ["batch", 8])
def test_run_gives_every_row(batch):
    onnx.save(mlp(batch=batch), "mlp.onnx")
    expected = onnx_runtime(mlp(), examples(100, seed=1))
    outputs = report("run", "mlp.onnx", "held_out.npz")["outputs"]
    assert_close({"y": np.array(outputs["y"])}, expected)
    succeed("run", "mlp.onnx", "held_out.npz", "--out=y.npz")
    assert_close(dict(np.load("y.npz")), expected)
    assert succeed("run", "mlp.onnx", "held_out.npz").out.startswith("y: float32[100,3]\n")


def test_run_does_not_split_a_model_that_mixes_rows():
    onnx.save(parse("(float[n, 4] x) => (float[1, 1] y) {y = ReduceMax(x)}"), "max.onnx")
    assert report("run", "max.onnx", "data.npz")["outputs"]["y"] == [[examples(400)["x"].max()]]
    assert "in batches" in refusal("run", "max.onnx", "data.npz", "--batch-size=10")


def test_file_chooses_among_the_models_of_a_folder():
    Path("folder/onnx").mkdir(parents=True)
    onnx.save(encoder(), "folder/onnx/model.onnx")
    onnx.save(mlp(), "folder/onnx/other.onnx")
    chosen = ["folder", "--file", "onnx/other.onnx"]
    assert report("run", *chosen, "data.npz") == report("run", "mlp.onnx", "data.npz")
    assert "onnx/other.onnx" in refusal("inspect", "folder", "--file", "other.onnx")
    assert "a path within" in refusal("inspect", "folder", "--file", "../mlp.onnx")
    assert "is for a folder" in refusal("inspect", "mlp.onnx", "--file", "mlp.onnx")


def test_precision_reaches_the_trainer_and_the_runner():
    exact, rounded = (
        report(*TRAIN, "--epochs=1", *more) for more in ([], ["--precision=bfloat16"])
    )
    assert 0 < abs(rounded["epochs"][0]["loss"] - exact["epochs"][0]["loss"]) < 0.01
    run = ["run", "mlp.onnx", "data.npz"]
    exact, rounded = (
        report(*run, *more)["outputs"]["y"] for more in ([], ["--precision=bfloat16"])
    )
    assert 0 < np.abs(np.subtract(exact, rounded)).max() < 0.1


def test_inspect_and_run_name_the_same_ops():
    body = """body = g (float[4] row) => (float[4] r) {
        a = example.First(row) r = example.Second(a) unused = example.Idle(row)}"""
    for last, ops in [("Identity", "First Second"), ("example.Last", "First Last Second")]:
        text = f"s = Scan<num_scan_inputs = 1, {body}>(x) y = {last}(s) unused2 = example.Idle(x)"
        onnx.save(parse(f"(float[n, 4] x) => (float[n, 4] y) {{{text}}}"), "model.onnx")
        names = [f"example.{op}" for op in ops.split()]
        assert report("inspect", "model.onnx")["unsupported_ops"] == names
        assert f"ops: {', '.join(names)};" in refusal("run", "model.onnx", "data.npz")


def test_plugin_adds_an_op():
    onnx.save(parse("(float[n] x) => (float[n] y) {y = example.Twice(x)}"), "twice.onnx")
    np.savez("data.npz", x=[1.0, np.inf])
    listing = report("inspect", "twice.onnx")
    assert (listing["unsupported_ops"], listing["plan"]) == (["example.Twice"], None)
    assert "example.Twice" in refusal("run", "twice.onnx", "data.npz")
    result = command("run", "twice.onnx", "data.npz", "--json", "--plugin", PLUGIN)
    assert json.loads(result.stdout) == {"outputs": {"y": [2, None]}}


def test_folder_gives_its_unquantised_model():
    Path("folder/onnx").mkdir(parents=True)
    shutil.copy("encoder.onnx", "folder/onnx/model_quantized.onnx")
    shutil.copy("encoder.onnx", "folder/onnx/other.onnx")
    assert "'onnx/other.onnx'" in refusal("inspect", "folder")
    shutil.copy("mlp.onnx", "folder/onnx/model.onnx")
    assert report("inspect", "folder")["path"] == "folder/onnx/model.onnx"


def test_hub_id_is_found_by_the_hub_client():
    repository, commit = Path("cache/models--someone--tiny"), "0" * 40
    for folder in ["refs", f"snapshots/{commit}/onnx"]:
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    shutil.copy("mlp.onnx", repository / f"snapshots/{commit}/onnx/model.onnx")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "cache"}
    found = command("inspect", "someone/tiny", "--json", **offline)
    assert json.loads(found.stdout)["parameters"] == 67
    absent = command("inspect", "someone/absent", **offline)
    assert absent.returncode == 1
    assert absent.stderr.startswith("benday: there is no file or folder 'someone/absent'")
    assert absent.stderr.count("\n") == 1


def test_inspect_says_why_each_initializer_trains_or_not():
    result = report("inspect", "encoder.onnx")
    choices = {row["name"]: (row["trains"], row["reason"]) for row in result["initializers"]}
    assert choices["low"] == (False, "a scalar that does not look learned")
    assert choices["axis"] == (False, "not floating-point")
    assert choices["words.weight"][0]
    assert "Gather" in choices["words.weight"][1]
    assert result["inputs"][0] == {
        "name": "input_ids",
        "dtype": "int64",
        "shape": ["batch", "length"],
    }
    text = succeed("inspect", "encoder.onnx").out
    for name, (_, reason) in choices.items():
        assert any(name in line and reason in line for line in text.splitlines())


def test_inspect_notes_ties():
    model = parse(
        """(int64[n] ids) => (float[n, 6] y) {
            rows = Gather(table, ids)
            first = MatMul(rows, "first.weight")
            a = Add(first, bias)
            b = MatMul(a, "inner.weight")
            c = Add(b, bias)
            y = MatMul(c, val_3)
        }""",
        {
            "table": normal(6, 4),
            "val_3": normal(6, 4).T,
            "first.weight": normal(4, 4, seed=1),
            "inner.weight": normal(4, 4),
            "bias": np.zeros(4, np.float32),
        },
    )
    onnx.save(model, "tied.onnx")
    notes = {row["name"]: row["note"] for row in report("inspect", "tied.onnx")["initializers"]}
    assert "transpose of 'table'" in notes["val_3"]
    assert "2 places" in notes["bias"]
    assert notes["val_3"] in succeed("inspect", "tied.onnx").out


@pytest.mark.parametrize("sizes", [["input_ids=4,5"], ["batch=4", "length=5"]])
def test_inspect_plans_for_the_given_shapes(sizes):
    arguments = ["inspect", "encoder.onnx", *(f"--shape={size}" for size in sizes)]
    inference = benday.Runner(encoder(), threads=1).plan(token_examples())
    assert report(*arguments)["plan"]["peak_bytes"] == inference.peak_bytes
    training = report(*arguments, "--loss=cross_entropy", "--num-classes=3", "--freeze=words.*")
    reasons = {row["name"]: row["reason"] for row in training["initializers"]}
    assert reasons["words.weight"] == "frozen"
    assert "classifier.weight" in reasons
    assert training["plan"]["weight_bytes"] == 4 * training["parameters"]


def test_inspect_prints_the_ir_after_a_pass():
    arguments = ["inspect", "mlp.onnx", "--loss=mse", "--shape=x=6,4"]
    imported, last = succeed(*arguments, "--ir=import").out, succeed(*arguments, "--ir").out
    assert "f32[6,4]" in imported
    assert "mean_square" not in imported
    assert "mean_square" in last
    assert "fc1.weight" in report(*arguments, "--ir=autodiff")["ir"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "mlp.onnx", "data.npz"], "--out"),
        (["train", "absent.onnx", *TRAIN[2:]], "'absent.onnx': No such file"),
        (["train", "data.npz", *TRAIN[2:]], "not an ONNX model"),
        (["train", "mlp.onnx", "absent.npz", *TRAIN[3:]], "'absent.npz': No such file"),
        (["train", "mlp.onnx", "cut.npz", *TRAIN[3:]], "'cut.npz' is truncated"),
        (["train", "mlp.onnx", "objects.npz", *TRAIN[3:]], "cannot read 'objects.npz'"),
        (["train", "mlp.onnx", "unlabelled.npz", *TRAIN[3:]], "no array named 'labels'"),
        (["train", "mlp.onnx", "uneven.npz", *TRAIN[3:]], "has 4 rows, but 'labels' has 3"),
        (["train", "mlp.onnx", "unlabelled.npz", *TRAIN[3:]], "training needs 'x', 'labels'"),
        (["train", "mlp.onnx", "absent.csv", *TRAIN[3:]], "cannot read 'absent.csv'"),
        (["train", "encoder.onnx", "text.csv", *TRAIN[3:], "--task=tokens"], "needs a tokenizer"),
        (["train", "encoder.onnx", *TRAIN[2:]], "no input 'x'"),
        ([*TRAIN[:-1], "absent/out.onnx"], "cannot write 'absent/out.onnx'"),
        ([*TRAIN[:-1], "."], "would overwrite the model"),
        ([*TRAIN[:-1], "data.npz"], "overwrite 'data.npz'"),
        ([*TRAIN, "--checkpoint=absent/run"], "cannot write 'absent/run'"),
        ([*TRAIN, "--checkpoint=mlp.onnx"], "overwrite 'mlp.onnx'"),
        ([*TRAIN, "--resume"], "'out.onnx.checkpoint'"),
        ([*TRAIN, "--resume=absent"], "'absent'"),
        ([*TRAIN, "--num-classes=2"], "label 2"),
        ([*TRAIN, "--epochs=0"], "--epochs"),
        ([*TRAIN, "--lr=-1"], "lr"),
        ([*TRAIN, "--device=gpu"], "'gpu'"),
        ([*TRAIN, "--freeze=head.*"], "'head.*'"),
        ([*TRAIN, "--memory-budget=lots"], "600MB"),
        ([*TRAIN, "--memory-budget=0.1kB"], "budget"),
        ([*TRAIN, "--max-length=8"], "--max-length does not apply to arrays"),
        ([*TRAIN, "--plugin=absent.so"], "cannot load plugin 'absent.so'"),
        (["run", "mlp.onnx", "data.npz", "data.npz"], "one file"),
        (["inspect", "mlp.onnx", "--shape=x=3"], "float32[batch,4]"),
        (["inspect", "mlp.onnx", "--shape=z=3"], "z=3 is neither"),
        (["inspect", "mlp.onnx", "--shape=x"], "NAME=8,128"),
        (["inspect", "mlp.onnx", "--ir=polish"], "autodiff"),
    ],
)
def test_fault_is_one_sentence(arguments, words):
    Path("cut.npz").write_bytes(Path("data.npz").read_bytes()[:500])
    np.savez("objects.npz", x=np.array([{}]))
    np.savez("unlabelled.npz", x=normal(4, 4))
    np.savez("uneven.npz", x=normal(4, 4), labels=[0, 1, 2])
    before = sorted(Path().iterdir())
    assert words in refusal(*arguments)
    assert sorted(Path().iterdir()) == before
