"""What `_serializeIr` shows."""

import json

import numpy as np
import pytest
from session_support import W, assert_close, inference, linear, ready, run, staged, training

import popart

MANUAL = {"virtualGraphMode": popart.VirtualGraphMode.Manual}


def ir(session):
    return json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))


def of_type(ops, type):
    return [op for op in ops if op["type"] == type]


def operands(op):
    return [(each["name"].startswith("Gradient___"), each["shape"]) for each in op["inputs"]]


def test_the_form_of_an_op():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 3], "x")
    y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(W, "w")], "product")
    z = builder.aiOnnx.softmax([y])
    graphs = ir(inference(builder.getModelProto(), [z], constantWeights=False))
    product, softmax = graphs.pop("maingraph")
    assert not graphs
    assert product == {
        "type": "MatMul",
        "name": "product",
        "inputs": [
            {"name": "x", "shape": "[1 2 3]", "type": "FLOAT", "index": "0"},
            {"name": "w", "shape": "[1 3 2]", "type": "FLOAT", "index": "1"},
        ],
        "outputs": [{"name": y, "index": "0"}],
        "attributes": {"recompute": "NO"},
    }
    assert (softmax["type"], softmax["inputs"][0]["name"]) == ("Softmax", y)
    assert softmax["outputs"][0]["name"] == z


def test_a_named_graph_and_a_model_op_type():
    builder = popart.Builder()
    builder.setGraphName("mine")
    y = builder.aiGraphcore.scale([builder.addInputTensor("FLOAT", [2])], 3.0)
    assert [op["type"] for op in ir(inference(builder.getModelProto(), [y]))["mine"]] == ["Scale"]


@pytest.mark.parametrize("factor", [1, 3])
def test_gradients_are_named_and_the_loop_is_inline(factor):
    model, y, loss = linear()
    graphs = ir(training(model, loss, [y, "Gradient___x"], factor=factor, enableOutlining=False))
    ops = graphs["maingraph"]
    assert list(graphs) == ["maingraph"]
    assert sorted(operands(op) for op in of_type(ops, "MatMul")) == [
        [(False, "[1 2 3]"), (False, "[1 3 2]")],
        [(False, "[1 3 2]"), (True, "[1 2 2]")],
        [(True, "[1 2 2]"), (False, "[1 2 3]")],
    ]
    assert not {"Loop", "Gather", "Scatter"} & {op["type"] for op in ops}
    made = [each["name"] for op in ops for each in op["outputs"]]
    assert len(set(made)) == len(made)
    assert {y, "Gradient___x", "UpdatedVar___w"} <= set(made)


def test_strategies_appear_under_popart_names():
    model, _, loss = staged(2)
    off_chip = popart.TensorLocationSettings(popart.TensorStorage.OffChip)
    pipelined = training(model, loss, ["x"], factor=3, replicas=2, enablePipelining=True, **MANUAL)
    ops = ir(pipelined)["maingraph"]
    assert {"IpuCopy", "Stash", "Restore", "ReplicatedAllReduce"} <= {op["type"] for op in ops}
    places = [
        (op["attributes"]["__ipu_number"], op["attributes"]["__pipeline_stage"])
        for op in of_type(ops, "MatMul")
    ]
    assert sorted(places) == [("0", "0"), ("0", "2")]

    ops = ir(training(model, loss, weightTensorLocationSettings=off_chip))["maingraph"]
    assert {"RemoteLoad", "RemoteStore"} <= {op["type"] for op in ops}
    assert all("__ipu_number" not in op["attributes"] for op in ops)


def test_recomputed_ops_are_marked():
    model, y, loss = linear()
    builder = popart.Builder(model)
    builder.recomputeOutputInBackwardPass(y)
    graphs = ir(training(builder.getModelProto(), loss, [loss], enableOutlining=False))
    marked = [op["type"] for op in graphs["maingraph"] if op["attributes"]["recompute"] == "YES"]
    assert marked == ["MatMul"]


def test_a_repeated_product_is_called():
    builder = popart.Builder()
    y = builder.addInputTensor("FLOAT", [2, 2])
    for scale in range(3):
        weight = builder.addInitializedInputTensor(np.full((2, 2), scale, np.float32))
        y = builder.aiOnnx.matmul([y, weight])
    graphs = ir(inference(builder.getModelProto(), [y], constantWeights=False))
    assert [op["attributes"]["callee"] for op in graphs["maingraph"]] == ["call_subgraph(0)"] * 3
    assert [op["type"] for op in graphs["call_subgraph(0)"]] == ["MatMul"]


def test_a_copy_connects_the_stages_of_a_pipeline():
    builder = popart.Builder()
    with builder.virtualGraph(0):
        y = builder.aiOnnx.exp([builder.addInputTensor("FLOAT", [2], "x")])
    with builder.virtualGraph(1):
        z = builder.aiOnnx.sin([y])
    ops = ir(inference(builder.getModelProto(), [y, z], 2, enablePipelining=True, **MANUAL))[
        "maingraph"
    ]
    assert sorted(op["type"] for op in ops) == ["Exp", "IpuCopy", "Sin"]
    (copy,), (sine,) = of_type(ops, "IpuCopy"), of_type(ops, "Sin")
    assert copy["inputs"][0]["name"] == y
    assert sine["inputs"][0]["name"] == copy["outputs"][0]["name"]


def classifier(layers):
    builder = popart.Builder()
    y = builder.addInputTensor("FLOAT", [2, 2, 3, 3], "x")
    for _ in range(layers):
        kernel = builder.addInitializedInputTensor(np.ones((2, 2, 3, 3), np.float32))
        stored = [builder.addInitializedInputTensor(np.ones(2, np.float32)) for _ in range(4)]
        y = builder.aiOnnx.conv([y, kernel], pads=[1] * 4)
        y = builder.aiOnnx.batchnormalization([y, *stored], 5)[0]
    y = builder.aiOnnx.softmax([builder.aiOnnx.flatten([y])])
    loss = builder.aiGraphcore.nllloss([y, builder.addInputTensor("INT32", [2], "labels")])
    return builder.getModelProto(), y, loss


def test_the_parts_of_a_node_are_one_op():
    model, y, loss = classifier(2)
    ops = ir(training(model, loss, [loss], enableOutlining=False))["maingraph"]
    types = [op["type"] for op in ops]
    assert types[:6] == ["Conv", "BatchNormalization"] * 2 + ["Flatten", "Softmax"]
    counts = [types.count(type) for type in ("Nll", "NllGrad", "BatchNormalizationGrad")]
    assert counts == [1, 1, 2]
    (nll,) = of_type(ops, "Nll")
    assert [each["name"] for each in nll["inputs"]] == [y, "labels"]
    assert nll["outputs"][0]["name"] == loss
    later = set()
    for op in reversed(ops):
        later |= {each["name"] for each in op["outputs"]}
        assert not later & {each["name"] for each in op["inputs"]}


def test_what_outlining_leaves_of_a_node_does_not_stand_for_it():
    model, _, loss = classifier(3)
    graphs = ir(training(model, loss, [loss]))

    def runs(name):
        ops = graphs[name]
        called = sum(runs(op["attributes"]["callee"]) for op in of_type(ops, "Call"))
        return len(of_type(ops, "BatchNormalization")) + called

    assert len(graphs) > 1
    assert runs("maingraph") <= 3


@pytest.mark.parametrize("outlining", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_a_call_of_the_model_is_a_call(count, outlining):
    builder = popart.Builder()
    callee = builder.createSubgraphBuilder()
    callee.addOutputTensor(callee.aiOnnx.sin([callee.aiOnnx.exp([callee.addUntypedInputTensor()])]))
    y, expected = builder.addInputTensor("FLOAT", W.shape, "x"), W
    for _ in range(count):
        (y,), expected = builder.aiGraphcore.call([y], 1, callee), np.sin(np.exp(expected))
    session = inference(builder.getModelProto(), [y], enableOutlining=outlining)
    types = {name: [op["type"] for op in ops] for name, ops in ir(session).items()}
    assert types == {"maingraph": ["Call"] * count, "call_subgraph(0)": ["Exp", "Sin"]}
    assert_close(run(ready(session), {"x": W})[y], expected)
