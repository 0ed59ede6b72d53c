"""Every optimizer, in a session, against its formulas: the weights and the saved state."""

import functools
import json
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import optimizer_formulas as formulas
import pytest
from onnx import helper, numpy_helper

import popart

SHAPES = {"a": (5, 7), "b": (7,), "c": ()}


def model_of(weights):
    """The loss is the sum of w * d_w, so each weight's gradient is an input."""
    kind = helper.np_dtype_to_tensor_dtype(weights["a"].dtype)
    nodes = [helper.make_node("Mul", [id, f"d_{id}"], [f"p_{id}"]) for id in weights]
    nodes += [helper.make_node("ReduceSum", [f"p_{id}"], [f"s_{id}"], keepdims=0) for id in weights]
    nodes.append(helper.make_node("Sum", [f"s_{id}" for id in weights], ["loss"]))
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info(f"d_{id}", kind, w.shape) for id, w in weights.items()],
        [helper.make_tensor_value_info("loss", kind, ())],
        [numpy_helper.from_array(w, id) for id, w in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)]).SerializeToString()


@dataclass(frozen=True)
class Recipe:
    """An optimizer, as popart and the formulas each take it. Values are not constant."""

    make: object
    rule: object
    defaults: dict
    values: dict
    loss_scale: float = 1
    specifics: dict = field(default_factory=dict)
    clip: tuple = ()
    constant: bool = False

    def optimizer(self):
        given = {
            name if name == "nesterov" else f"default{name[0].upper()}{name[1:]}": value
            for name, value in self.values.items()
        }
        clipping = [popart.ClipNormSettings(*group) for group in self.clip]
        optimizer = self.make(
            self.pairs(given | {"lossScaling": self.loss_scale}),
            **({"clip_norm_settings": clipping} if clipping else {}),
        )
        for id, values in self.specifics.items():
            optimizer.insertSpecific(id, self.pairs(values))
        return optimizer

    def pairs(self, values):
        return {name: (value, self.constant) for name, value in values.items()}

    def values_of(self, id, parts):
        given = self.values | self.specifics.get(id, {})
        has_momentum = "momentum" in given and not (self.constant and given["momentum"] == 0)
        divisor = self.loss_scale * parts
        return self.defaults | given | {"hasMomentum": has_momentum, "divisor": divisor}

    def but(self, **changes):
        return replace(self, **changes)

    def with_values(self, **changes):
        return replace(self, values=self.values | changes)


def sgd(variant, values, **options):
    make = functools.partial(
        popart.SGD, accumulatorAndMomentum=popart.SGDAccumulatorAndMomentum[variant], **options
    )
    rule = functools.partial(formulas.sgd, combined=variant == "Combined")
    return Recipe(make, rule, formulas.SGD_DEFAULTS, values)


def adam(mode, decay="Decay", **options):
    make = functools.partial(
        popart.Adam,
        mode=popart.AdamMode[mode],
        weight_decay_mode=popart.WeightDecayMode[decay],
        **options,
    )
    rule = functools.partial(formulas.adam, mode=mode, l2=decay != "Decay")
    values = {"learningRate": 0.05, "weightDecay": 0.2, "beta1": 0.8, "beta2": 0.9, "eps": 0.01}
    return Recipe(make, rule, formulas.ADAM_DEFAULTS, values | {"maxWeightNorm": 2})


def adaptive(mode, decay="Decay", tf=False, **more):
    make = functools.partial(
        popart.Adaptive,
        mode=popart.AdaptiveMode[mode],
        weight_decay_mode=popart.WeightDecayMode[decay],
        rmsprop_tf_variant=tf,
    )
    rule = functools.partial(formulas.adaptive, mode=mode, l2=decay != "Decay", tf=tf)
    values = {"learningRate": 0.05, "weightDecay": 0.2, "alpha": 0.8, "eps": 0.01}
    return Recipe(make, rule, formulas.ADAPTIVE_DEFAULTS, values | more)


PLAIN = {"learningRate": 0.05, "weightDecay": 0.2, "dampening": 0.3}
MOMENTUM = PLAIN | {"momentum": 0.7, "velocityScaling": 4}
NESTEROV = MOMENTUM | {"dampening": 0, "nesterov": True}
DECAYS = ["Decay", "L2Regularization"]

SGDS = {
    "SGD0": sgd("Combined", PLAIN),
    "SGD1": sgd("Combined", MOMENTUM),
    "SGD2": sgd("Separate", MOMENTUM),
    "SGD1-nesterov": sgd("Combined", NESTEROV),
    "SGD2-nesterov": sgd("Separate", NESTEROV),
}
ADAMS = {f"{m.name}-{decay}": adam(m.name, decay) for m in popart.AdamMode for decay in DECAYS}
ADAPTIVES = {
    f"{mode}-{decay}-{more}": adaptive(mode, decay, **more)
    for mode in ["AdaGrad", "RMSProp", "CenteredRMSProp", "AdaDelta"]
    for decay in DECAYS
    for more in [{}, {"momentum": 0.6}]
    + ([{"tf": True}, {"tf": True, "momentum": 0.6}] if "RMS" in mode else [])
}
ALL = SGDS | ADAMS | ADAPTIVES
ONE_OF_EACH = SGDS | {
    "Adam": adam("Adam"),
    "Lamb": adam("Lamb", "L2Regularization"),
    "AdaMax": adam("AdaMax"),
    "RMSProp": adaptive("CenteredRMSProp", tf=True, momentum=0.6),
    "AdaDelta": adaptive("AdaDelta"),
}


def each_of(recipes):
    return pytest.mark.parametrize("recipe", recipes.values(), ids=recipes.keys())


class Run:
    """A session, and the formulas beside it."""

    def __init__(self, recipe, folder, dtype=np.float32, factor=1, replicas=1, mean=False, **first):
        self.random = np.random.default_rng(0)
        self.recipe, self.dtype, self.path = recipe, dtype, str(folder / "saved.onnx")
        self.parts, self.mean = factor * replicas, mean
        weights = {id: self.draw(shape) for id, shape in SHAPES.items()} | first
        self.weights = {id: w.astype(np.float64) for id, w in weights.items()}
        self.states = {id: {} for id in weights}
        self.options = popart.SessionOptions()
        self.options.enableGradientAccumulation = factor > 1
        self.options.accumulationFactor = factor
        self.options.enableReplicatedGraphs = replicas > 1
        self.options.replicatedGraphCount = replicas
        if mean:
            self.options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
        self.start(model_of(weights))

    def draw(self, shape):
        return np.asarray(self.random.uniform(-1, 1, shape), self.dtype)

    def start(self, model):
        self.session = popart.TrainingSession(
            model,
            popart.DataFlow(1, {}),
            "loss",
            self.recipe.optimizer(),
            popart.DeviceManager().createCpuDevice(),
            userOptions=self.options,
        )
        self.session.prepareDevice()
        self.session.weightsFromHost()

    def change(self, recipe):
        self.recipe = recipe
        self.session.updateOptimizerFromHost(recipe.optimizer())

    def step(self, count=1, size=1):
        for _ in range(count):
            parts = {id: self.draw((self.parts, *shape)) * size for id, shape in SHAPES.items()}
            self.session.run(popart.PyStepIO({f"d_{id}": x for id, x in parts.items()}, {}))
            shares = self.parts if self.mean else 1
            self.weights = formulas.step(
                self.recipe.rule,
                self.weights,
                self.states,
                {id: x.astype(np.float64).sum(0) / shares for id, x in parts.items()},
                {id: self.recipe.values_of(id, shares) for id in parts},
                self.recipe.clip,
            )
            self.weights = {
                id: np.asarray(w).astype(self.dtype).astype(np.float64)
                for id, w in self.weights.items()
            }
        return self

    def saved(self):
        self.session.modelToHost(self.path)
        return {t.name: numpy_helper.to_array(t) for t in onnx.load(self.path).graph.initializer}

    def check(self, tolerance=2e-5, state_scales=None):
        expected = dict(self.weights)
        for id, state in self.states.items():
            for prefix, value in state.items():
                expected[prefix + id] = value * (state_scales or {}).get(prefix, 1)
        saved = self.saved()
        assert saved.keys() == expected.keys()
        for name, value in expected.items():
            assert saved[name].shape == np.shape(value), name
            limit = tolerance * max(np.abs(value).max(), 0.1)
            np.testing.assert_allclose(saved[name], value, rtol=0, atol=limit, err_msg=name)
        return saved


@each_of(ALL)
@pytest.mark.parametrize("constant", [False, True])
def test_every_mode(recipe, constant, tmp_path):
    Run(recipe.but(constant=constant, loss_scale=10), tmp_path).step(4).check()


@each_of({"SGD": SGDS["SGD0"], "Lamb": adam("Lamb"), "RMSProp": adaptive("RMSProp")})
def test_defaults(recipe, tmp_path):
    Run(recipe.but(values={}), tmp_path, a=np.full((5, 7), 3, np.float32)).step(3).check()


@each_of(SGDS | ADAMS)
@pytest.mark.parametrize(
    "clip", [[(["a", "c"], 0.5)], [(["a"], 1000), (["b", "c"], 0.3)]], ids=["one", "two"]
)
def test_clipping(recipe, clip, tmp_path):
    recipe = recipe.but(clip=clip, loss_scale=4)
    Run(recipe, tmp_path, factor=2, mean=True).step(3).check()


def test_clipping_all_weights_and_zero_gradients(tmp_path):
    def make(values, clip_norm_settings):
        return popart.SGD(values, [popart.ClipNormSettings.clipAllWeights(0.5)])

    recipe = SGDS["SGD0"].but(make=make, clip=[(list(SHAPES), 0.5)])
    Run(recipe, tmp_path).step(size=0).step(2).check()


@each_of(ONE_OF_EACH)
@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize(("factor", "replicas"), [(3, 1), (1, 2), (2, 2)])
def test_accumulation_and_replicas(recipe, factor, replicas, mean, tmp_path):
    Run(recipe.but(loss_scale=8), tmp_path, np.float32, factor, replicas, mean).step(3).check()


@each_of(ONE_OF_EACH)
def test_sharding_keeps_padding_out_of_the_norms(recipe, tmp_path):
    if recipe.defaults is not formulas.ADAPTIVE_DEFAULTS:
        recipe = recipe.but(clip=[(list(SHAPES), 0.5)])
    run = Run(recipe, tmp_path, factor=2, replicas=2)
    for kind in ["weight", "optimizerState", "accumulator"]:
        settings = getattr(run.options, f"{kind}TensorLocationSettings")
        settings.location.replicatedTensorSharding = popart.ReplicatedTensorSharding.On
        settings.minElementsForReplicatedTensorSharding = 0
    run.saved()
    run.start(run.path)
    run.step(3).check()


@each_of(ONE_OF_EACH)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_rows_of_a_table_that_no_index_names_are_updated_too(recipe, dtype, tolerance):
    table = np.random.default_rng(0).uniform(-1, 1, (40, 3)).astype(dtype)
    builder = popart.Builder()
    builder.addInitializedInputTensor(table, "table")
    builder.addInputTensor(popart.TensorInfo("INT32", [3]), "rows")
    picked = builder.aiOnnx.gather(["table", "rows"])
    loss = builder.aiGraphcore.identityloss([picked], popart.ReductionType.Sum)
    device = popart.DeviceManager().createCpuDevice()
    session = popart.TrainingSession(
        builder.getModelProto(), popart.DataFlow(1, {}), loss, recipe.optimizer(), device
    )
    session.prepareDevice()
    session.weightsFromHost()
    weights, states = {"table": table.astype(np.float64)}, {"table": {}}
    for rows in ([7, 2, 7], [39, 0, 2]):
        session.run(popart.PyStepIO({"rows": np.array(rows, np.int32)}, {}))
        gradients = {"table": np.bincount(rows, minlength=40)[:, None] * np.ones(3)}
        values = {"table": recipe.values_of("table", 1)}
        weights = formulas.step(recipe.rule, weights, states, gradients, values, ())
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({"table": table}))
    np.testing.assert_allclose(table, weights["table"], atol=tolerance)


@pytest.mark.parametrize("variant", ["Combined", "Separate"])
def test_the_variant_differs_by_weight(variant, tmp_path):
    specifics = {"a": {"momentum": 0}, "b": {"nesterov": True, "dampening": 0}}
    recipe = sgd(variant, MOMENTUM).but(specifics=specifics, constant=True)
    saved = Run(recipe.but(clip=[(["a", "b"], 1)]), tmp_path).step(3).check()
    assert len(saved) == 5


@each_of(ONE_OF_EACH)
def test_values_change_between_runs(recipe, tmp_path):
    recipe = recipe.but(specifics={"b": {"learningRate": 0.2}})
    run = Run(recipe, tmp_path).step(2)
    values = {name: x if name == "nesterov" else x * 0.75 for name, x in recipe.values.items()}
    run.change(recipe.but(values=values, loss_scale=-32, specifics={"b": {"learningRate": 0}}))
    run.step(2).check()


@each_of({"SGD1": SGDS["SGD1"], "SGD2": SGDS["SGD2"], "RMSProp": adaptive("RMSProp")})
def test_momentum_starts_at_zero(recipe, tmp_path):
    run = Run(recipe.with_values(momentum=0), tmp_path).step(2)
    run.change(recipe.with_values(momentum=0.5))
    run.step(2).check()


@each_of(ONE_OF_EACH)
def test_a_saved_model_resumes(recipe, tmp_path):
    run = Run(recipe, tmp_path).step(2)
    run.saved()
    run.start(run.path)
    run.step(2).check()


@pytest.mark.parametrize("mode", [mode.name for mode in popart.AdamMode])
def test_scaled_state_follows_the_loss_scale(mode, tmp_path):
    recipe = adam(mode, "L2Regularization", scaled_optimizer_state=True)
    run = Run(recipe.but(loss_scale=16), tmp_path).step(2)
    run.check(state_scales={"Accl1___": 16, "Accl2___": 256})
    run.start(run.path)
    run.step()
    run.change(recipe.but(loss_scale=-4))
    run.step(2).check(state_scales={"Accl1___": -4, "Accl2___": 16})


@pytest.mark.parametrize(
    ("values", "first", "size"),
    [
        ({"maxWeightNorm": 0}, {}, 1),
        ({"maxWeightNorm": np.inf}, {}, 1),
        ({}, {"a": np.zeros((5, 7), np.float32)}, 1),
        ({"weightDecay": 0}, {}, 0),
    ],
)
def test_lamb_at_the_edges_of_its_ratio(values, first, size, tmp_path):
    Run(adam("Lamb").with_values(**values), tmp_path, **first).step(2, size).check()


@each_of(ONE_OF_EACH)
def test_fp16(recipe, tmp_path):
    saved = Run(recipe.but(loss_scale=8), tmp_path, np.float16).step(3).check(2e-3)
    for name, value in saved.items():
        narrow = name in SHAPES or recipe in SGDS.values() or name.startswith("Accl3")
        assert value.dtype == (np.float16 if narrow else np.float32), name


def test_chosen_types(tmp_path):
    wide, narrow = popart.DataType.FLOAT, popart.DataType.FLOAT16
    recipe = sgd("Separate", MOMENTUM, accumType=wide, accl1Type=wide)
    run = Run(recipe.with_values(weightDecay=0), tmp_path, np.float16, factor=5).step(2)
    # Neither the sum nor the velocity is ever rounded to fp16.
    velocity = run.check(1e-3)["Accl1___a"]
    np.testing.assert_allclose(velocity, run.states["a"]["Accl1___"], atol=1e-5)
    saved = Run(adam("Adam", accl1_type=narrow), tmp_path).step(2).check(1e-3)
    assert (saved["Accl1___a"].dtype, saved["Accl2___a"].dtype) == (np.float16, np.float32)


def test_an_fp16_update_rounds_once_and_keeps_subnormals(tmp_path):
    def make(values):
        return popart.ConstSGD(0.375, weight_decay=0.25)

    recipe = sgd("Combined", {"learningRate": 0.375, "weightDecay": 0.25}).but(make=make)
    tiny = np.linspace(-3e-5, 3e-5, 35).reshape(5, 7).astype(np.float16)
    run = Run(recipe, tmp_path, np.float16, a=tiny).step(2, size=2.0**-16)
    saved = run.check(0)
    assert (saved["a"] != tiny).mean() > 0.9
    graphs = json.loads(run.session._serializeIr(popart.IrSerializationFormat.JSON))
    types = [op["type"] for ops in graphs.values() for op in ops]
    assert "SgdUpdate" in types and "Cast" not in types
