"""The example plugins, against NumPy formulas."""

import numpy as np
import onnx
import pytest
from networks import EXAMPLES, examples, network, weights
from numpy.testing import assert_allclose

import benday
import popart

for library in EXAMPLES.values():
    benday.load_plugin(library)

# The nodes in the middle of a network, and what they compute.
MIDDLES = {
    "Snake": ("a = com.example.Snake(h, p)", lambda h, p: h + np.sin(p * h) ** 2 / p),
    "RmsNorm": (
        "a = com.example.RmsNorm<epsilon = 0.25>(h, p)",
        lambda h, p: p * h / np.sqrt(np.mean(h * h, axis=-1, keepdims=True) + 0.25),
    ),
    "Silu": (
        "t = Mul(h, p) s = Sigmoid(t) a = Mul(t, s)",
        lambda h, p: h * p / (1 + np.exp(-h * p)),
    ),
}
BATCH = examples()


def outputs(middle, values):
    return MIDDLES[middle][1](BATCH["x"] @ values["w1"], values["p"]) @ values["w2"]


def cross_entropy(y):
    return np.mean(np.log(np.exp(y).sum(axis=1)) - y[np.arange(len(y)), BATCH["labels"]])


def gradients(middle, values, loss=cross_entropy):
    """By steps along the imaginary axis, which are exact to rounding."""
    slopes = {name: np.zeros(value.shape) for name, value in values.items()}
    for name, slope in slopes.items():
        for index in np.ndindex(slope.shape):
            moved = {key: value.astype(complex) for key, value in values.items()}
            moved[name][index] += 1e-20j
            slope[index] = loss(outputs(middle, moved)).imag / 1e-20
    return slopes


def assert_all_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


def trainer_of(middle, optimizer=None, **options):
    return benday.Trainer(
        network(MIDDLES[middle][0]),
        loss="cross_entropy",
        optimizer=optimizer or benday.optim.SGD(0.5),
        threads=1,
        **options,
    )


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize(
    "options",
    [
        *({"device": device} for device in ["cpu", "reference", "ipu_sim", "tiny"]),
        {"accumulate": 2, "replicas": 2},
        {"replicas": 2, "device": "tiny"},
    ],
    ids=str,
)
def test_a_step_follows_the_formula(middle, options):
    trainer = trainer_of(middle, **options)
    assert trainer.step(BATCH) == pytest.approx(cross_entropy(outputs(middle, weights())), 1e-5)
    slopes = gradients(middle, weights())
    assert_all_close(trainer.parameters(), {k: v - 0.5 * slopes[k] for k, v in weights().items()})


@pytest.mark.parametrize("op", ["Snake", "RmsNorm"])
@pytest.mark.parametrize("device", ["cpu", "tiny"])
def test_an_op_trains_and_is_exported_as_itself(op, device, tmp_path):
    trainer = trainer_of(op, device=device)
    losses = [trainer.step(BATCH) for _ in range(60)]
    assert losses[-1] < losses[0] / 4
    trainer.export(tmp_path / "tuned.onnx")
    tuned = onnx.load(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tuned)
    assert tuned.graph.node[1] == network(MIDDLES[op][0]).graph.node[1]
    y = benday.Runner(tuned, threads=1).run({"x": BATCH["x"]})["y"]
    assert_allclose(y, outputs(op, trainer.parameters()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("op", "attributes"), [("Snake", {}), ("RmsNorm", {"epsilon": 0.25})])
def test_an_op_trains_through_popart(op, attributes):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [32, 4]))
    ids = {name: builder.addInitializedInputTensor(value) for name, value in weights().items()}
    h = builder.aiOnnx.matmul([x, ids["w1"]])
    (a,) = builder.customOp(op, 1, "com.example", [h, ids["p"]], attributes)
    assert builder.getTensorShape(a) == [32, 8]
    y = builder.aiOnnx.matmul([a, ids["w2"]])
    loss = builder.aiOnnx.reducemean([builder.aiOnnx.mul([y, y])], keepdims=0)
    session = popart.TrainingSession(
        fnModel=builder.getModelProto(),
        dataFlow=popart.DataFlow(1, {y: popart.AnchorReturnType("All")}),
        loss=loss,
        optimizer=popart.ConstSGD(0.5),
        deviceInfo=popart.DeviceManager().createCpuDevice(),
    )
    session.prepareDevice()
    session.weightsFromHost()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({x: BATCH["x"]}, anchors))
    assert_allclose(anchors[y], outputs(op, weights()), rtol=1e-4, atol=1e-5)

    trained = {name: np.zeros_like(value) for name, value in weights().items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({ids[name]: trained[name] for name in ids}))
    slopes = gradients(op, weights(), loss=lambda y: np.mean(y * y))
    assert_all_close(trained, {k: v - 0.5 * slopes[k] for k, v in weights().items()})


def test_the_fused_op_and_the_kernel_are_in_the_step():
    def ir(middle, after_pass="", **options):
        return trainer_of(middle, **options)._native.dump_ir(BATCH, after_pass)

    assert "example.silu_grad(" in ir("Silu", "autodiff")
    assert "sigmoid(" not in ir("Silu", "autodiff")
    assert "= com.example.RmsNorm(" in ir("RmsNorm")
    assert "= com.example.RmsNorm(" not in ir("RmsNorm", device="tiny")


@pytest.mark.parametrize("options", [{}, {"device": "tiny"}, {"accumulate": 2, "replicas": 2}])
def test_lion_follows_its_formula(options):
    lion = benday.optim.get("lion", lr=0.03, beta1=0.8, beta2=0.9, weight_decay=0.1)
    trainer = trainer_of("Snake", lion, **options)
    values = weights()
    momentum = dict.fromkeys(values, 0)
    for _ in range(12):
        trainer.step(BATCH)
        for name, g in gradients("Snake", values).items():
            direction = np.sign(0.8 * momentum[name] + 0.2 * g) + 0.1 * values[name]
            values[name] = values[name] - 0.03 * direction
            momentum[name] = 0.9 * momentum[name] + 0.1 * g
    assert_all_close(trainer.parameters(), values)


def test_lion_resumes_with_a_schedule_and_clipping(tmp_path):
    def start():
        lion = benday.optim.get("lion", lr=benday.optim.cosine(0.05, 10))
        return trainer_of("RmsNorm", lion, clip_norm=0.1)

    first, second = start(), start()
    for _ in range(4):
        first.step(BATCH)
    first.save(tmp_path / "state.safetensors")
    second.restore(tmp_path / "state.safetensors")
    assert [second.step(BATCH) for _ in range(4)] == [first.step(BATCH) for _ in range(4)]


def test_lion_refuses_a_wrong_value():
    with pytest.raises(benday.Error, match="beta1 must be below 1"):
        trainer_of("Snake", benday.optim.get("lion", beta1=1))
