"""Weights that do not train exist once, at the width of their file, however they are stored."""

import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper

import benday

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 20)).astype(np.float32)
LABELS = np.arange(12) % 3


def parsed(text, tensors):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(
        value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(value, name)
        for name, value in tensors.items()
    )
    return model


def stored(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def sandwich(dtype):
    """Gradients reach `first` through two large matrices, one of which is stored transposed."""
    shapes = {"first": (20, 250), "up": (250, 301), "down": (270, 301), "last": (270, 3)}
    values = {k: (RNG.normal(size=v) / 12).astype(dtype) for k, v in shapes.items()}
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    text = f"""g (float[n, 20] x) => (float[n, 3] y) {{
        c = Cast<to = {code}>(x) a = MatMul(c, first) b = MatMul(a, up) t = Tanh(b)
        d = Gemm<transB = 1>(t, down) e = MatMul(d, last) y = Cast<to = 1>(e) }}"""
    return parsed(text, values), values


def trainer_of(model, **options):
    return benday.Trainer(model, loss="cross_entropy", optimizer=benday.optim.SGD(0.5), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"device": "reference"}], ids=str)
def test_training_goes_through_them_and_leaves_them(dtype, options, tmp_path):
    model, values = sandwich(dtype)
    trainer = trainer_of(model, freeze=["up", "down"], **options)
    w = {k: torch.tensor(v.astype(np.float32)) for k, v in values.items()}
    trained = [w["first"].requires_grad_(), w["last"].requires_grad_()]
    optimizer = torch.optim.SGD(trained, 0.5)
    for rows in [12, 4, 12]:
        y = torch.tanh(torch.tensor(X[:rows]) @ w["first"] @ w["up"]) @ w["down"].T @ w["last"]
        loss = torch.nn.functional.cross_entropy(y, torch.tensor(LABELS[:rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        batch = {"x": X[:rows], "labels": LABELS[:rows]}
        assert trainer.step(batch) == pytest.approx(loss.item(), rel=1e-4)
        assert trainer.plan(batch).constant_bytes < 1.1 * (
            values["up"].nbytes + values["down"].nbytes
        )
        trainer.export(tmp_path / "out.onnx")
        for name in ["up", "down"]:
            assert_array_equal(stored(tmp_path / "out.onnx")[name], values[name], strict=True)
    assert_allclose(trainer.parameters()["first"], w["first"].detach(), atol=1e-5)


def test_a_checkpoint_leaves_them_out_but_knows_them(tmp_path):
    model, values = sandwich(np.float32)
    trainer = trainer_of(model, freeze=["up", "down"])
    trainer.step({"x": X, "labels": LABELS})
    trainer.save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < values["up"].nbytes / 4
    trainer_of(model, freeze=["up", "down"]).restore(tmp_path / "state")
    with pytest.raises(benday.Error, match="another model"):
        trainer_of(sandwich(np.float32)[0], freeze=["up", "down"]).restore(tmp_path / "state")


def tower(width, dtype, name):
    """Sixteen square layers, and a head."""
    shape = (width, width)
    values = {f"w{i}": (RNG.normal(size=shape) / width**0.5).astype(dtype) for i in range(16)}
    layers = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(16))
    text = f"g ({name}[n, {width}] h0) => ({name}[n, 3] y) {{ {layers} y = MatMul(h16, head) }}"
    weight_bytes = sum(value.nbytes for value in values.values())
    return parsed(text, values | {"head": values["w0"][:, :3].copy()}), weight_bytes


def test_a_budget_streams_them_even_once_they_are_packed():
    model, weight_bytes = tower(256, np.float32, "float")
    inputs = {"h0": RNG.normal(size=(12, 256)).astype(np.float32)}
    batch = inputs | {"labels": LABELS}
    free = trainer_of(model, train="head")
    tight = trainer_of(model, train="head", memory_budget=weight_bytes // 2)
    assert_allclose(tight.predict(inputs)["y"], oracle(model, inputs), atol=1e-4)
    for _ in range(2):
        assert tight.step(batch) == pytest.approx(free.step(batch), rel=1e-4)
    assert_allclose(tight.predict(inputs)["y"], free.predict(inputs)["y"], rtol=1e-3, atol=1e-3)
    assert tight.plan(batch).streamed_bytes >= weight_bytes // 2


def test_four_bits_take_half_a_byte(tmp_path):
    nibbles = RNG.integers(-8, 8, size=(21, 3201))
    tensors = {
        "first": (RNG.normal(size=(20, 21)) / 5).astype(np.float32),
        "q": onnx.helper.make_tensor("q", onnx.TensorProto.INT4, nibbles.shape, nibbles.ravel()),
        "scale": np.float32(0.01),
    }
    text = """g (float[n, 20] x) => (float[n, 3201] y) {
        a = MatMul(x, first) w = DequantizeLinear(q, scale) y = MatMul(a, w) }"""
    model = parsed(text, tensors)
    runner = benday.Runner(model)
    assert_allclose(runner.run({"x": X})["y"], oracle(model, {"x": X}), atol=1e-5)
    assert runner.plan({"x": X}).constant_bytes < 0.55 * nibbles.size
    trainer = trainer_of(model, train="first")
    trainer.step({"x": X, "labels": LABELS})
    trainer.export(tmp_path / "out.onnx")
    assert_array_equal(stored(tmp_path / "out.onnx")["q"].astype(int), nibbles)


def test_one_may_decide_a_shape_or_be_given_as_an_input():
    mask = (RNG.random(size=(300, 300)) < 0.001).astype(np.float32)
    text = """g (float[n, 20] x) => (float[n, k] y) {
        at = NonZero(mask) f = Cast<to = 1>(at) row = ReduceSum(f, zero) s = ReduceSum(x, one)
        y = Mul(s, row) }"""
    model = parsed(text, {"mask": mask, "zero": np.array([0]), "one": np.array([1])})
    assert_allclose(benday.Runner(model).run({"x": X})["y"], oracle(model, {"x": X}), rtol=1e-4)

    text = "g (float[n, 300] x, float[300, 300] mask) => (float[n, 300] y) { y = MatMul(x, mask) }"
    runner = benday.Runner(parsed(text, {"mask": mask}))
    assert_array_equal(runner.run({"x": mask})["y"], mask @ mask)
    assert_array_equal(runner.run({"x": mask, "mask": mask.T})["y"], mask @ mask.T)


def test_the_process_holds_halves_once_whatever_the_shapes(tmp_path):
    model, weight_bytes = tower(1536, np.float16, "float16")
    onnx.save(model, tmp_path / "model.onnx")
    script = """
        import re, numpy as np, benday
        def resident():
            return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = resident()
        trainer = benday.Trainer(
            "model.onnx", loss="cross_entropy", optimizer=benday.optim.SGD(0.1), train="head"
        )
        for rows in range(1, 13):
            batch = {"h0": np.ones((rows, 1536), np.float16), "labels": np.zeros(rows, int)}
            trainer.step(batch)
            trainer.predict({"h0": batch["h0"]})
        print(resident() - before, trainer.plan(batch).peak_bytes)
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path)
    for measured in output.split():
        assert weight_bytes < int(measured) < 1.15 * weight_bytes
