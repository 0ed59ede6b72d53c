"""Output gradients, clipping, AdamWeightDecay and its schedule, against NumPy's formulas."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import benday
from benday import optim

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32)
    for name, shape in {"W": (6, 5), "B": 5, "Norm/Gamma": 5, "Norm/Beta": 5}.items()
}
BATCH = {
    name: RANDOM.normal(size=(4, width)).astype(np.float32)
    for name, width in {"x": 6, "sens/h": 5, "sens/y": 5}.items()
}


def make_trainer(optimizer=None, loss=None, **options):
    """Of h = x W + B and y = tanh(h) Gamma + Beta, with an output of integers besides."""
    nodes = [
        helper.make_node("Gemm", ["x", "W", "B"], ["h"]),
        helper.make_node("Tanh", ["h"], ["t"]),
        helper.make_node("Mul", ["t", "Norm/Gamma"], ["scaled"]),
        helper.make_node("Add", ["scaled", "Norm/Beta"], ["y"]),
        helper.make_node("ArgMax", ["y"], ["best"], axis=1),
    ]
    x, h, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
        for name, width in [("x", 6), ("h", 5), ("y", 5)]
    )
    best = helper.make_tensor_value_info("best", TensorProto.INT64, ["batch", 1])
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "dense", [x], [h, y, best], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return benday.Trainer(
        model, loss=loss or benday.loss.sens(), optimizer=optimizer or optim.SGD(1), **options
    )


def total_and_gradients(w, batch=BATCH):
    x, of_h, of_y = batch["x"].astype(np.float64), batch["sens/h"], batch["sens/y"]
    h = x @ w["W"] + w["B"]
    t = np.tanh(h)
    total = np.sum(h * of_h) + np.sum((t * w["Norm/Gamma"] + w["Norm/Beta"]) * of_y)
    dh = of_h + of_y * w["Norm/Gamma"] * (1 - t * t)
    return total, dict(zip(w, [x.T @ dh, dh.sum(0), (of_y * t).sum(0), of_y.sum(0)], strict=True))


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("parts", [{}, {"accumulate": 2}, {"accumulate": 2, "replicas": 2}])
def test_output_gradients_are_summed_and_never_averaged(parts):
    trainer = make_trainer(**parts)
    total, gradients = total_and_gradients(WEIGHTS)
    assert_close(trainer.gradients(BATCH), gradients)
    assert trainer.evaluate(BATCH)["loss"] == pytest.approx(total, rel=1e-5)
    assert trainer.step(BATCH) == pytest.approx(total, rel=1e-5)
    assert_close(trainer.parameters(), {n: WEIGHTS[n] - g for n, g in gradients.items()})


def test_output_gradients_may_be_named_and_for_some_outputs():
    trainer = make_trainer(loss=benday.loss.sens({"y": "dy"}))
    _, expected = total_and_gradients(WEIGHTS, BATCH | {"sens/h": 0})
    assert_close(trainer.gradients({"x": BATCH["x"], "dy": BATCH["sens/y"]}), expected)


@pytest.mark.parametrize("shape", [(1, 5), (5,), (1, 4, 5), (5, 4), ()])
def test_a_gradient_of_another_shape_is_refused_by_name(shape):
    trainer = make_trainer()
    with pytest.raises(benday.Error, match=r"'sens/y' is float32.*'y' needs .* \[4,5\]"):
        trainer.step(BATCH | {"sens/y": np.ones(shape, np.float32)})
    assert_close(trainer.parameters(), WEIGHTS)


def test_a_missing_gradient_is_refused_by_name():
    with pytest.raises(benday.Error, match="sens/h"):
        make_trainer().step({"x": BATCH["x"], "sens/y": BATCH["sens/y"]})


@pytest.mark.parametrize(
    ("inputs", "message"), [({"z": "dz"}, "no output 'z'"), ({"y": "x"}, "name of its own")]
)
def test_wrong_names_of_gradients_are_refused(inputs, message):
    with pytest.raises(benday.Error, match=message):
        make_trainer(loss=benday.loss.sens(inputs))


CLIPS = {
    "clip_value": lambda g, bound: np.clip(g, -bound, bound),
    "clip_tensor_norm": lambda g, bound: g * bound / max(np.linalg.norm(g), bound),
}


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("kind", CLIPS)
def test_clipping_bounds_each_whole_gradient(kind, accumulate):
    _, gradients = total_and_gradients(WEIGHTS)
    size = np.linalg.norm if kind == "clip_tensor_norm" else lambda g: np.abs(g).max()
    bound = np.median([size(g) for g in gradients.values()])  # Two are left alone.
    trainer = make_trainer(accumulate=accumulate, **{kind: bound})
    assert_close(trainer.gradients(BATCH), gradients)
    trainer.step(BATCH)
    expected = {n: WEIGHTS[n] - CLIPS[kind](g, bound) for n, g in gradients.items()}
    assert_close(trainer.parameters(), expected)


def test_clipping_leaves_a_zero_gradient_zero():
    trainer = make_trainer(clip_tensor_norm=1)
    trainer.step(BATCH | {"sens/h": np.zeros((4, 5)), "sens/y": np.zeros((4, 5))})
    assert_close(trainer.parameters(), WEIGHTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_value": 0}, "clip_value must be a positive"),
        ({"clip_tensor_norm": -1}, "clip_tensor_norm must be a positive"),
        ({"clip_norm": 1, "clip_value": 1}, "only one of"),
        ({"clip_value": 1, "optimizer": optim.get("lamb")}, "clip_value"),
    ],
)
def test_wrong_clipping_is_refused(options, message):
    with pytest.raises(benday.Error, match=message):
        make_trainer(**options)


def decayed_rate(t, lr, steps, warmup=0, end=1e-4, power=10):
    return (
        lr * t / warmup if t < warmup else (lr - end) * (1 - min(t, steps) / steps) ** power + end
    )


@pytest.mark.parametrize("values", [{}, {"warmup": 3}, {"warmup": 12, "end": 0.01, "power": 2}])
def test_polynomial_decay_counts_its_fall_from_the_first_step(values):
    trainer = make_trainer(optim.AdamWeightDecay(optim.polynomial_decay(0.1, 10, **values)))
    for t in range(14):
        assert trainer.lr == pytest.approx(decayed_rate(t, 0.1, 10, **values), rel=1e-12)
        trainer.step(BATCH)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("clip", [None, *CLIPS])
@pytest.mark.parametrize(
    ("exempt", "decayed"),
    [(None, {"W", "B"}), (["B", "*Beta"], {"W", "Norm/Gamma"}), ([], WEIGHTS)],
)
def test_adam_weight_decay_has_no_bias_correction(exempt, decayed, clip, device):
    schedule = optim.polynomial_decay(0.05, 6, warmup=2, power=2)
    optimizer = optim.AdamWeightDecay(schedule, weight_decay=0.5, exempt=exempt)
    trainer = make_trainer(optimizer, device=device, **({clip: 1.0} if clip else {}))
    w = {name: array.astype(np.float64) for name, array in WEIGHTS.items()}
    m, v = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for t in range(8):
        trainer.step(BATCH)
        for name, g in total_and_gradients(w)[1].items():
            g = CLIPS[clip](g, 1.0) if clip else g
            m[name] = 0.9 * m[name] + 0.1 * g
            v[name] = 0.999 * v[name] + 0.001 * g * g
            direction = m[name] / (np.sqrt(v[name]) + 1e-6) + 0.5 * (name in decayed) * w[name]
            w[name] = w[name] - decayed_rate(t, 0.05, 6, warmup=2, power=2) * direction
    assert_close(trainer.parameters(), w)


def test_only_the_default_exemptions_may_match_nothing():
    assert list(make_trainer(optim.AdamWeightDecay(), train=["W"]).parameters()) == ["W"]
    with pytest.raises(benday.Error, match="'Bias', which matches no weight"):
        make_trainer(optim.AdamWeightDecay(exempt=["Bias"]))


def test_a_restored_run_continues_bit_for_bit(tmp_path):
    optimizer = optim.AdamWeightDecay(optim.polynomial_decay(0.1, 5), weight_decay=0.1)
    first, second = (make_trainer(optimizer, clip_value=0.5) for _ in range(2))
    first.step(BATCH)
    first.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    assert [first.step(BATCH) for _ in range(3)] == [second.step(BATCH) for _ in range(3)]
