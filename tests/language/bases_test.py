"""LoRA on each form that a linear layer has in published files."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from decoders import (
    STEP,
    assert_close,
    assert_trains_like,
    exported,
    lora,
    runtime,
    trainer_of,
    with_peft,
)
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn

import benday

RANDOM = np.random.default_rng(0)
X, LABELS = (RANDOM.normal(size=(6, 5, size)).astype("f4") for size in (32, 8))
BATCH = {"x": X, "labels": LABELS}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.head = nn.Linear(32, 48), nn.Linear(48, 32), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.second(self.first(x).tanh()).tanh())


def mse(model, batch):
    return SimpleNamespace(
        loss=nn.functional.mse_loss(model(torch.tensor(batch["x"])), torch.tensor(batch["labels"]))
    )


def export(model, x, path):
    torch.onnx.export(
        model, (torch.tensor(x),), path, dynamo=False, input_names=["x"], output_names=["y"]
    )
    return onnx.load(path)


def codes_in(model):
    return {
        t.name: numpy_helper.to_array(t).tobytes()
        for t in model.graph.initializer
        if t.data_type in (2, 3)
    }


def parse(signature, nodes, **stored):
    header = '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {{ {nodes} }}")
    for name, shape in stored.items():
        values = RANDOM.normal(size=shape).astype("f4") / 3
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


@pytest.mark.parametrize("rows", [X.shape, (30, 32)], ids=["MatMul", "Gemm"])
def test_floats_are_merged(rows, tmp_path):
    batch = {"x": X.reshape(rows), "labels": LABELS.reshape(*rows[:-1], 8)}
    source, model = (
        export(Network(), batch["x"], tmp_path / "m.onnx"),
        with_peft(Network(), ["first", "second"]),
    )
    trainer = trainer_of(source, "mse", lora=lora())
    assert_trains_like(trainer, model, batch, mse)
    tuned = exported(trainer, tmp_path)
    assert [node.op_type for node in tuned.graph.node] == [
        node.op_type for node in source.graph.node
    ]
    assert_close(runtime(tuned)(batch)["y"], model(torch.tensor(batch["x"])))


def test_a_base_of_float16(tmp_path):
    source = export(Network().half(), X.astype("f2"), tmp_path / "m.onnx")
    model, batch = (
        with_peft(Network().half().float(), ["first", "second"]),
        BATCH | {"x": np.float32(X.astype("f2"))},
    )
    trainer = trainer_of(source, "mse", lora=lora())
    assert_trains_like(trainer, model, batch, mse)
    tuned = exported(trainer, tmp_path)
    assert {tensor.data_type for tensor in tuned.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert_close(
        runtime(tuned)({"x": X.astype("f2")})["y"], model(torch.tensor(batch["x"])), within=5e-3
    )


def quantised(form, folder):
    source, target = folder / "m.onnx", folder / "q.onnx"
    model = export(Network(), X, source)
    if form == "4 bits":
        quantiser = MatMulNBitsQuantizer(model, block_size=16)
        quantiser.process()
        return quantiser.model.model
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, reduce_range=True)
    else:
        feeds = iter([{"x": 2 * X}])
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        kind = getattr(quantization.QuantFormat, form)
        quantization.quantize_static(
            source, target, reader, kind, reduce_range=True, op_types_to_quantize=["MatMul"]
        )
    return onnx.load(target)


@pytest.mark.parametrize(
    ("form", "within"), [("dynamic", 0.05), ("QDQ", 0.08), ("QOperator", 0.08), ("4 bits", 0.25)]
)
def test_quantised_weights_keep_their_bytes_and_get_the_branches(form, within, tmp_path):
    source, model = quantised(form, tmp_path), with_peft(Network(), ["first", "second"])
    trainer = trainer_of(source, "mse", lora=lora())
    assert_trains_like(trainer, model, BATCH, mse, within)  # Which has the weights unrounded.
    trainer.lr = 10 * STEP
    losses = [trainer.step(BATCH) for _ in range(60)]
    tuned = exported(trainer, tmp_path)
    assert codes_in(tuned) == codes_in(source) != {}
    assert np.mean((runtime(tuned)(BATCH)["y"] - LABELS) ** 2) == pytest.approx(
        losses[-1], rel=0.03
    )
    assert losses[-1] < 0.9 * losses[0]
    assert trainer_of(tuned, "mse", lora=lora()).parameters().keys() == trainer.parameters().keys()


FUSED = {
    "attention": (
        "y = com.microsoft.Attention<num_heads=2>(x, w, b)",
        (6, 5, 32),
        {"w": (32, 24), "b": (24,)},
    ),
    "an activation": (
        'y = com.microsoft.FusedGemm<transB=1, alpha=0.5, activation="Tanh">(x, w)',
        (30, 32),
        {"w": (8, 32)},
    ),
    "a factor": ("y = com.microsoft.FusedMatMul<alpha=0.5>(x, w)", (30, 32), {"w": (32, 8)}),
    "two uses": ("h = MatMul(x, w) t = Tanh(h) y = MatMul(t, w)", (30, 32), {"w": (32, 32)}),
    "another use": ("h = MatMul(x, w) s = ReduceSum(w) y = Mul(h, s)", (30, 32), {"w": (32, 8)}),
}


@pytest.mark.parametrize("form", FUSED)
def test_the_export_is_what_was_trained(form, tmp_path):
    nodes, shape, stored = FUSED[form]
    source = parse(
        f"(float{list(shape)} x) => (float[{','.join('abc'[: len(shape)])}] y)", nodes, **stored
    )
    inputs = {"x": X.reshape(shape)}
    before = runtime(source)(inputs)["y"]
    trainer = trainer_of(source, "mse", lora=lora(targets=["w"]))
    trainer.lr = 0.01
    for _ in range(5):
        trainer.step(inputs | {"labels": -before})
    after = runtime(exported(trainer, tmp_path))(inputs)["y"]
    assert sorted(trainer.parameters()) == ["w.lora_A", "w.lora_B"]
    assert_close(trainer.predict(inputs)["y"], after, within=2e-5)
    assert np.abs(after - before).max() > 1e-3


def test_dropout_is_on_the_branch_in_any_opset(tmp_path):
    source = export(Network(), X, tmp_path / "m.onnx")
    source.opset_import[0].version = 11
    trainer = trainer_of(source, "mse", lora=lora(dropout=0.5))
    first = trainer.evaluate(BATCH, progress=False)["loss"]
    assert trainer.step(BATCH) == pytest.approx(first)
    assert trainer.evaluate(BATCH, progress=False)["loss"] != pytest.approx(
        trainer.step(BATCH), rel=1e-6
    )
    assert_close(runtime(exported(trainer, tmp_path))(BATCH)["y"], trainer.predict({"x": X})["y"])


def test_what_trains(tmp_path):
    source = export(Network(), X[0], tmp_path / "m.onnx")

    def trained(**options):
        return {
            name.split(".lora_")[0]
            for name in trainer_of(source, "cross_entropy", **options).parameters()
        }

    assert trained(lora=lora(targets=["*"])) == {"first", "second", "head"}
    assert trained(lora=lora(), freeze=["first.*"]) == {"second"}
    assert trained(lora=lora(), train=["second.lora_*", "head.bias"]) == {"second", "head.bias"}
    with_head = trained(lora=lora(), num_classes=3)
    assert {name.rsplit(".", 1)[-1] for name in with_head} == {"first", "second", "weight", "bias"}
    for wrong, cause in [
        ({"targets": ["third"]}, "'third'.*'first'"),
        ({"dropout": 1}, "dropout"),
        ({"adapter": "x"}, "decides"),
    ]:
        with pytest.raises(benday.Error, match=cause):
            trained(lora=lora(**wrong))
