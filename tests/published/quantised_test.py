"""Files of 8-bit codes run as in ONNX Runtime, and gradients pass straight through them."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from files import (
    assert_close,
    assert_runs,
    build,
    codes,
    exported,
    normal,
    oracle,
    stored_in,
    trainer_of,
    typed,
)
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from torch.nn import functional

import benday

STEP = 0.037
GRID = typed("f4", step=STEP, wide=0.11, fine=1 / 256) | typed("u1", zero=90, low=0)
IMAGE = normal(1.5, x=(2, 3, 4, 4))


def rounded(x, step=STEP, zero=90):
    return torch.fake_quantize_per_tensor_affine(x, step, zero, 0, 255)


def assert_straight_through(model, batch, trained, formula):
    """`formula` takes the stored tensors and the inputs, and must give ONNX Runtime's output."""
    arrays = stored_in(model) | batch
    t = SimpleNamespace(**{name: torch.tensor(array) for name, array in arrays.items()})
    leaves = {name: getattr(t, name).requires_grad_() for name in trained.split()}
    y = formula(t)
    assert_close(y.detach().numpy(), oracle(model, batch)["y"])
    assert_runs(model, batch)

    labels = normal(labels=tuple(y.shape))
    functional.mse_loss(y, torch.tensor(labels["labels"])).backward()
    for device in ("cpu", "reference"):
        gradients = trainer_of(model, device=device).gradients(batch | labels)
        assert set(gradients) == set(leaves)
        for name, leaf in leaves.items():
            assert leaf.grad.abs().max() > 0
            assert_close(gradients[name], leaf.grad.numpy(), 5e-4, name)


# What lies between the codes `q` and the codes `r`, and what it means for reals.
BETWEEN = {
    "r = Identity(q)": lambda x: x,
    "r = MaxPool<kernel_shape=[2,2], strides=[2,2]>(q)": lambda x: functional.max_pool2d(x, 2),
    "p = Transpose<perm=[0,2,3,1]>(q) r = Flatten(p)": lambda x: x.permute(0, 2, 3, 1).flatten(1),
    "p = Constant<value_ints=[0,0,1,0,0,0,0,2]>() r = Pad(q, p, zero)": (
        lambda x: functional.pad(x, (0, 2, 1, 0))
    ),
    "f = Constant<value_floats=[1.0,1.0,2.0,2.0]>() r = Resize(q, , f)": (
        lambda x: functional.interpolate(x, scale_factor=2)
    ),
    "r = Concat<axis=1>(q, q)": lambda x: torch.cat([x, x], 1),
    "r = ms.QLinearAdd(q, step, zero, q, wide, zero, step, zero)": (
        lambda x: rounded(x * (1 + 0.11 / STEP))
    ),
    "r = ms.QLinearMul(q, step, zero, q, fine, zero, step, zero)": lambda x: rounded(
        x * x / STEP / 256
    ),
    "r = ms.QLinearSigmoid(q, step, zero, step, zero)": lambda x: rounded(x.sigmoid()),
    "r = ms.QLinearLeakyRelu<alpha=0.13>(q, step, zero, step, zero)": (
        lambda x: rounded(functional.leaky_relu(x, 0.13))
    ),
    "r = ms.QLinearSoftmax<opset=13, axis=1>(q, step, zero, fine, low)": (
        lambda x: (rounded(x.softmax(1), 1 / 256, 0) * 256 - 90) * STEP
    ),
    "r = ms.QLinearConcat<axis=3>(step, zero, q, wide, zero, q, step, zero)": (
        lambda x: rounded(torch.cat([x * (0.11 / STEP), x], 3))
    ),
    "r = ms.QLinearAveragePool<kernel_shape=[3,3]>(q, step, zero, step, zero)": (
        lambda x: rounded(functional.avg_pool2d(x, 3, 1))
    ),
    "p = Transpose<perm=[0,3,2,1]>(q)"
    " r = ms.QLinearAveragePool<kernel_shape=[1,3], channels_last=1>(p, step, zero, step, zero)": (
        lambda x: rounded(functional.avg_pool2d(x, (3, 1), 1)).permute(0, 3, 2, 1)
    ),
    "c = Greater(x, step) r = ms.QLinearWhere(c, q, step, zero, q, wide, zero, step, zero)": (
        lambda x: rounded(x.where(torch.tensor(IMAGE["x"] > STEP), x * (0.11 / STEP)))
    ),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_ops_on_codes(between):
    nodes = f"""h = Conv(x, w) q = QuantizeLinear(h, step, zero) {between}
        y = DequantizeLinear(r, step, zero)"""
    model = build(nodes, IMAGE, normal(1, w=(3, 3, 1, 1)) | GRID)

    def formula(t):
        h = functional.conv2d(t.x, t.w)
        assert h.min() < -90 * STEP  # So that some saturate.
        return BETWEEN[between](rounded(h))

    assert_straight_through(model, IMAGE, "w", formula)


def dynamically(x):
    low, high = min(x.min().item(), 0), max(x.max().item(), 0)
    step = (high - low) / 255
    return rounded(x, step, round(-low / step)), step


def test_dynamic_convolution_with_a_float_bias():
    nodes = """h = Conv(x, w) q, step, zero = DynamicQuantizeLinear(h)
        sums = ConvInteger<pads=[1,1,1,1]>(q, filters, zero, middle) unit = Mul(step, size)
        units = Div(bias, unit) whole = Floor(units) int = Cast<to=6>(whole)
        column = Reshape(int, shape) total = Add(sums, column)
        real = Cast<to=1>(total) y = Mul(real, unit)"""
    stored = normal(w=(3, 3, 1, 1), bias=(40,)) | codes("u1", 0, 128, filters=(40, 3, 3, 3))
    stored |= typed("u1", middle=60) | typed("f4", size=0.01) | typed("i8", shape=[1, -1, 1, 1])

    def formula(t):
        h, step = dynamically(functional.conv2d(t.x, t.w))
        unit = step * 0.01
        bias = t.bias + ((t.bias / unit).floor() * unit - t.bias).detach()
        return functional.conv2d(h, (t.filters.float() - 60) * 0.01, bias, padding=1)

    assert_straight_through(build(nodes, IMAGE, stored), IMAGE, "w bias", formula)


@pytest.mark.parametrize(
    "product",
    [
        """q, step, zero = DynamicQuantizeLinear(h) sums = MatMulInteger(q, m, zero, middles)
        real = Cast<to=1>(sums) unit = Mul(step, sizes) p = Mul(real, unit) y = Add(p, bias)""",
        """q, step, zero = DynamicQuantizeLinear(h)
        y = ms.MatMulIntegerToFloat(q, m, step, sizes, zero, middles, bias)""",
        "y = ms.DynamicQuantizeMatMul(h, m, sizes, middles, bias)",
    ],
    ids=["plain", "scaled", "fused"],
)
def test_dynamic_product(product):
    batch = normal(x=(2, 9, 6))
    stored = normal(w=(6, 40), bias=(35,)) | normal(0.01, sizes=(35,))
    stored |= codes("i1", -50, 50, m=(40, 35)) | codes("i1", -5, 5, middles=(35,))

    def formula(t):
        return dynamically(t.x @ t.w)[0] @ ((t.m.float() - t.middles) * t.sizes) + t.bias

    model = build(f"h = MatMul(x, w) {product}", batch, stored)
    assert_straight_through(model, batch, "w bias", formula)


def test_quantised_attention_and_embedding():
    nodes = """e, lengths = ms.QEmbedLayerNormalization(ids, , words, places, , gamma, beta, mask,
            wide, step, , step, step, zero, zero, , zero, zero)
        q, size, middle = DynamicQuantizeLinear(e)
        y = ms.QAttention<num_heads=2>(q, w, b, size, fine, lengths, middle, low)"""
    batch = typed("i4", ids=[[1, 5, 2], [3, 0, 0]], mask=[[1, 1, 1], [1, 1, 0]])
    stored = codes("u1", 0, 128, words=(6, 8), places=(4, 8), gamma=(8,), beta=(8,), w=(8, 24))
    model = build(nodes, batch, stored | normal(b=(24,)) | GRID)
    assert_runs(model, batch)
    assert set(trainer_of(model).parameters()) == {"b"}


def test_quantised_lstm():
    batch = normal(x=(4, 2, 6))
    stored = codes("i1", -60, 60, w=(2, 6, 20), r=(2, 5, 20)) | normal(b=(2, 40))
    stored |= typed("f4", ws=np.full((2, 20), 0.01), rs=np.linspace(0.01, 0.02, 40).reshape(2, 20))
    stored |= typed("i1", wz=np.zeros((2, 20)), rz=np.zeros((2, 20)))
    nodes = """y = ms.DynamicQuantizeLSTM<hidden_size=5, direction="bidirectional">
        (x, w, r, b, , , , , ws, wz, rs, rz)"""
    assert_runs(build(nodes, batch, stored), batch, within=0.03)  # ONNX Runtime rounds the states.


def test_a_gradient_that_integers_would_lose_is_refused():
    nodes = """h = Conv(x, w) q = QuantizeLinear(h, step, zero) [odd] r = Sub(q, zero)
        d = DequantizeLinear(r, step) y = Add(d, h)"""
    model = build(nodes, IMAGE, normal(w=(3, 3, 1, 1)) | GRID)
    with pytest.raises(benday.Error, match=r"no gradient passes Sub"):
        trainer_of(model).step(IMAGE | {"labels": IMAGE["x"]})


def classifier(form, last, folder):
    """As ONNX Runtime's quantisers write it."""
    batch = normal(1, x=(32, 12))
    stored = normal(w1=(12, 48), b1=(48,), w2=(48, 3), b2=(3,))
    nodes = f"p = MatMul(x, w1) a = Add(p, b1) h = Relu(a) {last} y = Softmax<axis=1>(scores)"
    source = build(nodes, batch, stored, opset=17)
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [32, 3]))
    del source.opset_import[:2]
    onnx.save(source, folder / "float.onnx")
    paths = folder / "float.onnx", folder / "coded.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, reduce_range=True)
    else:
        batches = iter([batch])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        options = {"activation_type": QuantType.QUInt8, "reduce_range": True}
        quantization.quantize_static(*paths, reader, QuantFormat[form], **options)
    return onnx.load(paths[1]), batch


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize(
    "last",
    ["scores = Gemm(h, w2, b2)", "o = MatMul(h, w2) scores = Add(o, b2)"],
    ids=["one", "two"],
)
def test_a_new_head_takes_the_place_of_the_quantised_one(form, last, tmp_path):
    model, batch = classifier(form, last, tmp_path)
    before = oracle(model, batch)["y"]
    kept = trainer_of(model, "cross_entropy", num_classes=3, kept_classes=[2, 1, 0])
    np.testing.assert_allclose(kept.predict(batch)["y"], before[:, ::-1], atol=0.06)

    labels = np.arange(32) % 4
    trainer = benday.Trainer(
        model, loss="cross_entropy", optimizer=benday.optim.Adam(0.05), num_classes=4, threads=1
    )
    assert max(array.size for array in trainer.parameters().values()) == 48 * 4
    for _ in range(300):
        trainer.step(batch | {"labels": labels})
    result = exported(trainer, tmp_path)
    assert oracle(result, batch)["y"].argmax(1).tolist() == labels.tolist()
    assert stored_in(result)["w1_quantized"].tobytes() == stored_in(model)["w1_quantized"].tobytes()


def test_codes_and_scales_never_train(tmp_path):
    model, _ = classifier("QDQ", "scores = Gemm(h, w2, b2)", tmp_path)
    with pytest.raises(benday.Error, match=r"all quantised.*num_classes"):
        trainer_of(model)
    with pytest.raises(benday.Error, match="cannot train: it is a scale or zero point"):
        trainer_of(model, train=["w1_scale"])
    with pytest.raises(benday.Error, match="cannot train: it is quantised weights"):
        trainer_of(model, train=["w1_quantized"])


def test_a_quantised_softmax_is_not_applied_twice(tmp_path):
    model, batch = classifier("QOperator", "scores = Gemm(h, w2, b2)", tmp_path)
    model.graph.node[0].input[0] = "shifted"
    model.graph.node.insert(0, onnx.helper.make_node("Add", ["x", "bias"], ["shifted"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(b=(12,))["b"], "bias"))
    chances = oracle(model, batch)["y"]
    loss = trainer_of(model, "cross_entropy").step(batch | {"labels": chances.argmax(1)})
    assert loss == pytest.approx(-np.log(chances.max(1) / chances.sum(1)).mean(), abs=0.01)
