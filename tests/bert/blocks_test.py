"""Each block alone: it compiles at its real size, and at a small one it matches PyTorch."""

import math

import blocks_cases
import blocks_sessions as sessions
import blocks_torch as formulas
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import benday
import popart
from benday.models import bert

REAL = {"B": 1, "S": 128, "H": 768, "N": 12, "V": 32000, "M": 20, "K": 16}
SMALL = {"B": 3, "S": 6, "H": 8, "N": 2, "V": 20, "M": 2, "K": 2}
CASES = blocks_cases.LISTED | blocks_cases.FURTHER
GRADIENT = popart.reservedGradientPrefix()


def nezha(n, **changes):
    sizes = {
        "vocab_size": n["V"],
        "hidden_size": n["H"],
        "intermediate_size": n["H"],
        "num_attention_heads": n["N"],
        "sequence_length": n["S"],
        "mask_tokens": n["M"],
        "max_relative_position": n["K"],
    }
    return bert.Config.nezha(**sizes | changes)


def shape_of(text, n):
    axes = [] if text == "()" else text.split(",")
    return [math.prod(n.get(part) or int(part) for part in axis.split("*")) for axis in axes]


def make_inputs(case, n, random=None):
    """Without `random`, zeros that take no memory."""
    arrays = {}
    for entry in case.inputs.split():
        head, axes = entry.split(":")
        name, _, bound = head.partition("<")
        arrays[name] = array = np.zeros(shape_of(axes, n), np.int32 if bound else np.float32)
        if random and bound:
            array[...] = random.integers(0, shape_of(bound, n)[0], array.shape)
        elif random:
            array[...] = random.normal(size=array.shape)
    if "mask" in arrays:
        arrays["mask"][..., 1] = 1
    return arrays


def as_list(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def build(case, n, config, inputs, weights, opset=11, any_batch=False):
    builder = popart.Builder(opsets={"ai.onnx": opset})
    sessions.add_inputs(builder, inputs, any_batch)
    outputs = as_list(case.build(bert.Blocks(builder, config, weights=weights), n, *inputs))
    return builder, outputs


def open_session(builder, inputs, outputs, senses):
    """It anchors the gradients of the sum of each output times its sens, if there are any."""
    floats = [name for name, array in inputs.items() if array.dtype.kind == "f"]
    sources = floats + builder.getTrainableTensorIds() if senses else []
    shapes = popart.InputShapeInfo()
    for name, array in inputs.items():
        shapes.add(name, popart.TensorInfo(builder.getTensorDataType(name), list(array.shape)))
    flow = popart.DataFlow(1, outputs + [GRADIENT + name for name in sources])
    device = sessions.device("cpu")
    if not sources:
        return popart.InferenceSession(builder.getModelProto(), flow, device, shapes), []
    sessions.add_inputs(builder, senses)
    terms = [
        builder.aiOnnx.reducesum([builder.aiOnnx.mul([output, sens])], keepdims=0)
        for output, sens in zip(outputs, senses, strict=True)
    ]
    loss = builder.aiOnnx.sum(terms)
    # The anchor of a weight, such as the word table, is its value after the update.
    model, optimizer = builder.getModelProto(), popart.SGD({"defaultLearningRate": (0, False)})
    return popart.TrainingSession(model, flow, loss, optimizer, device, shapes), sources


@pytest.mark.parametrize("name", blocks_cases.LISTED)
def test_compiles_forward_and_backward_at_the_listed_size(name):
    case = CASES[name]
    n = REAL | case.listed
    inputs = make_inputs(case, n)
    builder, outputs = build(case, n, nezha(n, **case.config), inputs, "zeros")
    shapes = [shape_of(text, n) for text in case.outputs.split()]
    assert [builder.getTensorShape(output) for output in outputs] == shapes
    senses = {f"sens{i}": np.zeros(shape, np.float32) for i, shape in enumerate(shapes)}
    session, sources = open_session(builder, inputs, outputs, senses)
    plan = session._plan()
    if name != "RelaPosMatrixGenerator_0":  # A constant.
        assert sources
        assert plan.peak_bytes >= 4 * math.prod(shapes[0])


@pytest.mark.parametrize(
    ("opset", "any_batch"), [(9, False), (10, True), (11, False), (17, True), (21, False)]
)
@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch_and_runs_in_onnx_runtime(name, opset, any_batch):
    case, n, random = CASES[name], SMALL, np.random.default_rng(1)
    config = nezha(n, **case.config | {"training": False})
    inputs = make_inputs(case, n, random)
    weights = {
        name: random.normal(0, 0.5, array.shape).astype(np.float32)
        for name, array in sessions.initial_weights(build(case, n, config, inputs, None)[0]).items()
    }
    builder, outputs = build(case, n, config, inputs, weights, opset, any_batch)
    w, x = formulas.tensors(weights), formulas.tensors(inputs)
    expected = [
        y.reshape(shape_of(text, n))
        for y, text in zip(
            as_list(case.formula(config, w, *x.values())), case.outputs.split(), strict=True
        )
    ]

    model = onnx.load_from_string(builder.getModelProto())
    model.graph.output.extend(onnx.ValueInfoProto(name=output) for output in outputs)
    onnxruntime.set_default_logger_severity(3)
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(outputs, inputs)

    senses = {
        f"sens{i}": np.array(random.normal(size=y.shape), np.float32)
        for i, y in enumerate(expected)
        if y.requires_grad
    }
    session, sources = open_session(builder, inputs, outputs, senses)
    anchors = sessions.run(session, inputs | senses)
    for output, other, y in zip(outputs, theirs, expected, strict=True):
        assert anchors[output].shape == other.shape == y.shape
        np.testing.assert_allclose(anchors[output], y.detach(), 1e-4, 2e-5)
        np.testing.assert_allclose(other, y.detach(), 1e-4, 2e-5)
    if senses:
        torch.autograd.backward(expected, [torch.tensor(s).double() for s in senses.values()])
    for source in sources:
        true = (w | x)[source].grad
        np.testing.assert_allclose(anchors[GRADIENT + source], true, 1e-3, 1e-4, err_msg=source)


@pytest.mark.parametrize(
    ("name", "shape", "block", "formula"),
    [
        ("Adam_1", (1, 64), lambda b: b.dense("x", 10), CASES["dense_linear"].formula),
        (
            "Adam_2",
            (128, 768),
            lambda b: b.next_sentence_head("x"),
            CASES["GetNextSentenceOutput"].formula,
        ),
        ("DynamicLR", (1, 64), lambda b: b.dense("x", 10), CASES["dense_linear"].formula),
        ("ClipGradients", (1, 1), lambda b: b.dense("x", 1), CASES["dense_linear"].formula),
    ],
)
def test_the_listed_training_steps(name, shape, block, formula):
    random, builder, scheduled = np.random.default_rng(2), popart.Builder(), name == "DynamicLR"
    x = random.normal(0, 3, shape).astype(np.float32)
    sessions.add_inputs(builder, {"x": x})
    y = block(bert.Blocks(builder, nezha(REAL)))
    builder.addOutputTensor(y)
    trainer = benday.Trainer(
        builder.getModelProto(),
        loss=benday.loss.sens({y: "sens"}),
        optimizer=benday.optim.AdamWeightDecay(
            benday.optim.polynomial_decay(1e-3, 10) if scheduled else 1e-3
        ),
        clip_tensor_norm=None if scheduled else 1.0,
    )
    w = formulas.tensors(sessions.initial_weights(builder))
    m, v = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for step in range(3):
        output = formula(None, w, torch.tensor(x).double())
        sens = np.ones(output.shape) if scheduled else random.normal(0, 3, output.shape)
        trainer.step({"x": x, "sens": sens.astype(np.float32)})
        gradients = torch.autograd.grad(output, list(w.values()), torch.tensor(sens))
        rate = 9e-4 * (1 - step / 10) ** 10 + 1e-4 if scheduled else 1e-3
        for key, gradient in zip(w, gradients, strict=True):
            g = gradient if scheduled else gradient / gradient.norm().clamp(min=1)
            m[key], v[key] = 0.9 * m[key] + 0.1 * g, 0.999 * v[key] + 0.001 * g * g
            w[key].data -= rate * m[key] / (v[key].sqrt() + 1e-6)
    assert trainer.parameters().keys() == w.keys()
    for key, array in trainer.parameters().items():
        np.testing.assert_allclose(array, w[key].detach(), atol=5e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("activation", ["gelu", "gelu_new"])
@pytest.mark.parametrize("opset", [9, 11, 17, 20])
def test_the_compiler_fuses_each_group_of_heads_each_norm_and_gelu(dtype, activation, opset):
    config = nezha(SMALL, dtype=dtype, hidden_act=activation, attention_splits=2, split_qkv=False)
    builder = popart.Builder(opsets={"ai.onnx": opset})
    sessions.add_inputs(builder, {"x": np.zeros((12, 8), dtype), "end": np.zeros(2, np.uint32)})
    blocks = bert.Blocks(builder, config)
    y = blocks.encoder_layer("x", blocks.bias_from_thresholds("end"))
    loss = builder.aiGraphcore.l1loss([y], 1.0)
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, [loss]),
        loss,
        popart.ConstSGD(0.1),
        sessions.device("cpu"),
    )
    ops = sessions.count_ops(session._dump_ir("simplify_recognized"))
    names = ["attention", "layer_norm", "gelu", "dropout", "softmax", "sqrt"]
    assert [ops[name] for name in names] == [2, 2, 1, 2, 0, 0]


def test_a_saturating_cast_stays_finite():
    x = np.array([[-np.inf, -1e6, -3, 65519, 65521, np.inf]], np.float32)
    builder = popart.Builder()
    sessions.add_inputs(builder, {"x": x})
    builder.addOutputTensor(bert.Blocks(builder, nezha(SMALL)).saturate_cast("x", "float16"))
    (y,) = benday.Runner(builder.getModelProto()).run({"x": x}).values()
    assert y.dtype == np.float16
    assert y.tolist() == [[-65504, -65504, -3, 65504, 65504, 65504]]


def test_initial_weights_are_a_truncated_normal():
    builder = popart.Builder()
    sessions.add_inputs(builder, {"x": np.zeros((1, 500), np.float32)})
    blocks = bert.Blocks(builder, nezha(SMALL, initializer_range=0.5))
    blocks.dense(blocks.dense("x", 500), 500)
    weights = sessions.initial_weights(builder)
    assert not weights["B"].any()
    assert abs(np.corrcoef(weights["W"].ravel(), weights["W/1"].ravel())[0, 1]) < 0.01
    values = np.sort(weights["W"].ravel()) / 0.5
    assert values[0] > -2 and values[-1] < 2
    below = (torch.erf(torch.tensor(values) / 2**0.5).numpy() / math.erf(2**0.5) + 1) / 2
    assert np.abs(below - np.linspace(0, 1, len(values))).max() < 0.005


@pytest.mark.parametrize("mode", ["default", "pipelined"])
def test_the_scopes_of_the_builder_apply(mode):
    builder = popart.Builder()
    sessions.add_inputs(builder, {"x": np.zeros((12, 8), np.float32)})
    blocks = bert.Blocks(builder, nezha(SMALL, mode=mode))
    with (
        builder.nameScope("Mine"),
        builder.virtualGraph(3),
        builder.pipelineStage(4),
        builder.recomputeOutput(popart.RecomputeType.Recompute),
    ):
        blocks.encoder_layer("x")
    assert builder.getNameScope() == ""
    assert {"Mine/Attention/Q", "Mine/FF/1/W"} < set(builder.getTrainableTensorIds())
    ids = [id for id in builder.getValueTensorIds() if "Constant" not in id]
    assert {(builder.getVirtualGraph(id), builder.getPipelineStage(id)) for id in ids} == {(3, 4)}
    assert all(builder.getRecomputeOutputInBackwardPass(id) for id in ids)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 100}, r"num_attention_heads \(12\) must divide hidden_size \(100\)"),
        ({"attention_splits": 5}, "attention_splits"),
        ({"num_hidden_layers": 0}, "num_hidden_layers must be from 1"),
        ({"vocab_size": "many"}, "vocab_size cannot be 'many'"),
        ({"hidden_act": "swoosh"}, "no activation 'swoosh'"),
        ({"hidden_dropout_prob": 1}, "hidden_dropout_prob"),
        ({"dtype": "int32"}, "not 'int32'"),
        ({"dtype": "float16", "mask_score": -1e9}, "finite in float16"),
        ({"mode": "fast"}, "one of default, pipelined, phased"),
        ({"layers_per_ipu": [2, 2]}, "room for 4 layers"),
        ({"custom_attention": True}, "needs a sequence_length"),
        ({"heads": 2}, "no field heads"),
    ],
)
def test_a_faulty_config_is_refused(changes, message):
    with pytest.raises(benday.Error, match=message):
        bert.Config.hugging_face(**changes)


@pytest.mark.parametrize(("name", "value"), [("num_labels", 3), ("pooler", "no"), ("loss", "mse")])
def test_an_option_that_would_be_misread_is_refused(name, value):
    with pytest.raises(benday.Error, match=name):
        bert.build(bert.Config.graphcore(), "squad", **{name: value})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.self_attention("y"), "no tensor 'y'"),
        (lambda b: b.self_attention("long"), r"must be \[batch,6,8\] or \[batch\*6,8\]"),
        (lambda b: b.attention("x", "long"), r"as many keys \(12\) as queries \(6\)"),
        (lambda b: b.feed_forward("x"), r"'FF/1/B' must have the shape \[8\], not \[3\]"),
        (lambda b: b.dense("x", 0), "out_size must be at least 1"),
        (lambda b: b.pooler(None), "must be a string"),
    ],
)
def test_a_faulty_call_is_refused_and_the_next_one_works(call, message):
    builder = popart.Builder()
    shapes = {"x": (2, 6, 8), "long": (1, 12, 8)}
    sessions.add_inputs(builder, {name: np.zeros(s, np.float32) for name, s in shapes.items()})
    config = nezha(SMALL, positions="relative")
    blocks = bert.Blocks(builder, config, weights={"FF/1/B": np.zeros(3)})
    with pytest.raises(benday.Error, match=message):
        call(blocks)
    assert builder.getTensorShape(blocks.self_attention("x")) == [12, 8]
