"""popart.Builder: ids, scopes, annotations, type inference and the models that it writes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from builder_support import evaluate, feed, normal

import popart
from popart import popart_exception


def floats(builder, *shape, name=""):
    return builder.addInputTensor(popart.TensorInfo("FLOAT", shape), name)


def proto(builder):
    return onnx.load_from_string(builder.getModelProto())


def attributes(builder):
    """Of each node, by its first output."""
    return {
        node.output[0]: {
            each.name: onnx.helper.get_attribute_value(each) for each in node.attribute
        }
        for node in proto(builder).graph.node
    }


def test_tensor_info():
    info = popart.TensorInfo("FLOAT16", (2, 3))
    assert (info.shape(), info.rank(), info.nelms(), info.nbytes()) == ([2, 3], 2, 6, 12)
    assert (info.data_type(), info.data_type_lcase(), info.dim(1)) == ("FLOAT16", "float16", 3)
    for same in (popart.DataType.FLOAT16, np.float16, np.dtype("float16")):
        assert popart.TensorInfo(same, [2, 3]) == info
    assert popart.TensorInfo(np.zeros((2, 3), np.float16)) == info
    with pytest.raises(popart_exception, match="Unknown data type 'REAL'"):
        popart.TensorInfo("REAL", [1])


def test_enums_convert_to_ints_and_equal_only_themselves():
    assert int(popart.RecomputeType.Recompute) == popart.RecomputeType.Recompute.value == 2
    assert popart.TileSet.Compute != popart.TensorStorage.OnChip
    context = popart.BatchSerializationTransformContext
    assert context.Forward == context.Fwd


def test_ids():
    b = popart.Builder()
    x, y = floats(b, 2, 2), floats(b, 2, 2)
    ids = [x, y, b.addInitializedInputTensor(normal(2))]
    ids += [b.aiOnnx.matmul([x, y], "named"), b.aiOnnx.matmul([x, y], debugPrefix="older")]
    with b.nameScope("FF"):
        ids += [b.addInitializedInputTensor(normal(2), "W") for _ in range(2)]
        with b.nameScope("inner"):
            ids += b.aiOnnx.split([x], 2)
    ids.append(floats(b.createSubgraphBuilder(), 1))
    ids.append(floats(b, 1))
    assert ids == [
        *["input", "input/1", "init_input", "MatMul:0", "MatMul:0/1", "FF/W", "FF/W/1"],
        *["FF/inner/Split:0", "FF/inner/Split:1", "input/2", "input/3"],
    ]
    assert [node.name for node in proto(b).graph.node] == ["named", "older", ""]


def test_model_is_valid_onnx_and_building_goes_on(tmp_path):
    b = popart.Builder()
    data, weights = normal(2, 3), normal(4, 3).T
    x, w = feed(b, data), b.addInitializedInputTensor(weights, "w")
    expected = data @ weights
    weights[:] = 0
    y = b.aiOnnx.matmul([x, w])
    b.addOutputTensor(y)
    model = proto(b)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (4, 10)
    assert b.getInputTensorIds() == [each.name for each in model.graph.input] == [x, w]
    assert (b.getTrainableTensorIds(), b.isInitializer(w), b.isInitializer(x)) == ([w], True, False)

    b.saveModelProto(tmp_path / "model.onnx")
    again = popart.Builder(str(tmp_path / "model.onnx"))
    hidden = again.aiOnnx.matmul([y, again.addInitializedInputTensor(np.ones((4, 1), "f"), "w")])
    z = again.reshape_const(again.aiOnnx, [hidden], [-1])
    again.addOutputTensor(z)
    assert (hidden, again.getTensorShape(z)) == ("MatMul:0/1", [2])
    assert again.getOutputTensorIds() == [y, z]
    assert again.getValueTensorIds() == [y, hidden, "Constant:0", z]
    (result,) = onnxruntime.InferenceSession(again.getModelProto()).run([z], {x: data})
    np.testing.assert_allclose(result, expected.sum(1), rtol=1e-5)


@pytest.mark.parametrize("source", [b"no model", "/no/such/file.onnx", b""])
def test_a_bad_model_is_refused(source):
    with pytest.raises(popart_exception, match=r"^Failed to load a ModelProto from the string"):
        popart.Builder(source)


def test_the_first_use_fixes_the_opset():
    b = popart.Builder()
    assert b.aiOnnxOpset9.version == b.aiOnnx.version == b.createSubgraphBuilder().aiOnnx.version
    message = "^Invalid opset 'aiOnnxOpset10' selected. Opset for domain ai.onnx already .* 9$"
    with pytest.raises(RuntimeError, match=message):
        b.aiOnnxOpset10  # noqa: B018
    assert popart.Builder(b.getModelProto()).aiOnnx.version == 9
    assert popart.Builder(opsets={"ai.onnx": 17}).aiOnnx.layernormalization
    with pytest.raises(AttributeError, match="no operator 'layernormalization'"):
        b.aiOnnx.layernormalization  # noqa: B018
    with pytest.raises(ValueError, match="version: 5"):
        popart.Builder(opsets={"ai.onnx": 5})


@pytest.mark.parametrize(
    ("opset", "signature"),
    [
        (10, "conv(args, dilations=[], group=1, kernel_shape=[], pads=[], strides=[], "),
        (10, "gemm(args, alpha=1.0, beta=1.0, transA=0, transB=0, "),
        (10, "maxpool(args, num_outputs, kernel_shape, ceil_mode=0, dilations=[], pads=[], "),
        (10, "split(args, num_outputs, axis=0, split=[], "),
        (10, "reducesum(args, axes=None, keepdims=1, "),
        (10, "logical_if(args, num_outputs, else_branch, then_branch, "),
        (9, "slice(args, ends, starts, axes=[], "),
        (10, "constant(value, debugContext='')"),
        (11, "constant(value, is_value_sparse=False, debugContext='')"),
    ],
)
def test_signatures(opset, signature):
    ops = popart.Builder(opsets={"ai.onnx": opset}).aiOnnx
    assert getattr(ops, signature.partition("(")[0]).__doc__.startswith(signature)


@pytest.mark.parametrize("opset", range(6, 12))
def test_every_op_of_an_opset_has_a_method(opset):
    names = dir(popart.Builder(opsets={"ai.onnx": opset}).aiOnnx)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and schema.since_version <= opset:
            assert schema.name.lower() in names or f"logical_{schema.name.lower()}" in names


def test_wrong_arguments():
    b = popart.Builder()
    x = floats(b, 2, 3)
    for call in (
        lambda: b.aiOnnx.softmax(x),
        lambda: b.aiOnnx.softmax([1]),
        lambda: b.aiOnnx.softmax([x], 1.5),
        lambda: b.aiOnnx.softmax([x], "name"),
        lambda: b.aiOnnx.softmax([x], axes=1),
        lambda: b.aiOnnx.softmax([x], 1, "name", 2),
        lambda: b.aiOnnx.softmax(),
    ):
        with pytest.raises(TypeError, match=r"^softmax\(\): incompatible function"):
            call()
    with pytest.raises(popart_exception, match=r"^And has invalid number of inputs"):
        b.aiOnnx.logical_and([x])
    with pytest.raises(popart_exception, match=r"^L1 has invalid number of inputs"):
        b.aiGraphcore.l1loss([], 0.1)
    with pytest.raises(popart_exception, match="unknown tensor 'nothing'"):
        b.aiOnnx.relu(["nothing"])


def test_a_shape_error_comes_from_its_call_and_adds_nothing():
    b = popart.Builder()
    x, y = floats(b, 2, 3), floats(b, 4)
    with pytest.raises(popart_exception, match="np broadcasting failed on 'Op"):
        b.aiOnnx.add([x, y])
    with pytest.raises(popart_exception, match="MatMul"):
        b.aiOnnx.matmul([x, x])
    with pytest.raises(popart_exception, match=r"cannot reshape \[2,3\] to \[5\]"):
        b.aiGraphcore.reshape(x, [5])
    assert b.aiOnnx.add([x, x]) == "Add:0"
    assert len(proto(b).graph.node) == 1


def test_malformed_nodes_are_refused():
    b = popart.Builder(opsets={"ai.onnx": 13})
    x, empty = floats(b, 2), b.aiOnnx.constant(np.zeros((4, 0), np.float32))
    with pytest.raises(popart_exception, match="depth must have one element"):
        b.aiOnnx.onehot([x, empty, x])
    with pytest.raises(popart_exception, match="-2 batch axes"):
        b.aiOnnx.gathernd([x, b.aiOnnx.constant(np.zeros(1, np.int64))], -2)


def test_wrong_element_types_wait_for_the_session():
    b = popart.Builder()
    x = floats(b, 2)
    assert b.getTensorDtypeString(b.aiOnnx.logical_and([x, x])) == "bool"


def test_shapes_follow_constants():
    b = popart.Builder(opsets={"ai.onnx": 11})
    x = floats(b, 2, 3, 4)
    last = b.aiOnnx.gather([b.aiOnnx.shape([x]), b.aiOnnx.constant(np.array([2]))])
    shape = b.aiOnnx.concat([b.aiOnnx.constant(np.array([-1])), last], 0)
    y = b.aiOnnx.cast([b.aiOnnx.reshape([x, shape])], "FLOAT16")
    assert (b.getTensorShape(y), b.getTensorDtypeString(y)) == ([6, 4], "float16")
    assert b.getTensorDtypeString(b.aiOnnx.argmax([y])) == "int32"
    assert b.getTensorShape(b.aiOnnx.randomnormal([5, 2])) == [5, 2]


def test_what_is_unknown_is_no_error():
    b = popart.Builder(opsets={"ai.onnx": 11})
    y = b.aiOnnx.matmul([floats(b, -1, 3), floats(b, 3, 5)])
    assert b.getTensorShape(y) == [-1, 5]
    with pytest.raises(popart_exception, match="MatMul"):
        b.aiOnnx.matmul([y, floats(b, 4, 4)])
    assert b.getTensorShape(b.aiOnnx.nonzero([floats(b, 3)])) == [1, -1]
    assert b.getTensorShape(b.aiOnnxMl.binarizer([floats(b, 3)])) == [3]
    sequence = b.aiOnnx.sequenceconstruct([floats(b, 3)])
    b.aiOnnx.sequenceat([sequence, b.aiOnnx.constant(np.array(0))])

    values = {"s": "text", "i": 1, "f": 0.5, "ii": [1, 2], "ff": [1, 0.5]}
    first, _ = b.customOp("Mystery", 3, "com.example", [y], values, numOutputs=2)
    with pytest.raises(popart_exception, match="not known"):
        b.getTensorShape(b.aiOnnx.relu([first]))
    assert attributes(b)[first] == values | {"s": b"text"}
    assert {each.domain: each.version for each in proto(b).opset_import}["com.example"] == 3


def test_scopes_nest_and_stamp():
    b = popart.Builder()
    x = floats(b, 2)
    with b.virtualGraph(1), b.pipelineStage(2), b.executionPhase(3), b.schedulePriority(0.5):
        with pytest.raises(KeyError), b.virtualGraph(0):
            inner = b.aiOnnx.relu([x])
            raise KeyError
        assert (b.getVirtualGraph(), b.getPipelineStage(), b.getExecutionPhase()) == (1, 2, 3)
        outer = b.aiOnnx.relu([x])
    assert not (b.hasVirtualGraph() or b.hasPipelineStage() or b.hasExecutionPhase())
    with b.recomputeOutput(popart.RecomputeType.Recompute):
        (kept,) = b.checkpointOutput([x])
        dropped = b.aiOnnx.relu([x])
    b.virtualGraph(kept, 4)
    b.outputTensorLocation(dropped, popart.TensorStorage.OffChip)
    placed = {"__pipeline_stage": 2, "__execution_phase": 3, "__schedule_priority": 0.5}
    recompute = "__recompute_output_in_backward_pass"
    assert attributes(b) == {
        inner: placed | {"__ipu_number": 0},
        outer: placed | {"__ipu_number": 1},
        kept: {recompute: 1, "__ipu_number": 4},
        dropped: {recompute: 2, "__output_tensor_location": [1, 0, 0, 0]},
    }


def test_hints():
    b = popart.Builder()
    x = floats(b, 2, 2)
    y, other = b.aiOnnx.matmul([x, x]), b.aiOnnx.relu([x])
    b.setSerializeMatMul({y}, "reducing_dim", 2, keep_precision=True)
    b.setPartialsType(y, "HALF")
    b.setAvailableMemoryProportion(y, 0.25)
    assert attributes(b)[y] == {
        "__serialize_matmul_mode": b"reducing_dim",
        "__serialize_matmul_factor": 2,
        "__serialize_matmul_precision": 1,
        "__partials_type": b"HALF",
        "__available_memory_proportion": 0.25,
    }
    for call, message in [
        (lambda: b.setSerializeMatMul({y}, "rows"), "^Unsupported mat mul serialization mode 'ro"),
        (lambda: b.setPartialsType(other, "HALF"), "only be called on Conv or MatMul"),
        (lambda: b.setAvailableMemoryProportion(y, 0), r"must be in \(0,1\]"),
        (lambda: b.recomputeOutputInBackwardPass(x), "Could not find a node"),
    ]:
        with pytest.raises(popart_exception, match=message):
            call()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[("Int64", 3), ("Int64Vector", [1, 2]), ("Float", 0.5), ("FloatVector", [0.5, 2.0])],
        *[("String", "a"), ("StringVector", ["a", "b"])],
    ],
)
def test_node_attributes(kind, value):
    b = popart.Builder()
    ids = set(b.aiOnnx.split([floats(b, 2)], 2))
    b.addNodeAttribute("mine", value, ids)
    assert (
        getattr(popart.Builder(b.getModelProto()), f"get{kind}NodeAttribute")("mine", ids) == value
    )
    with pytest.raises(popart_exception, match="already has attribute mine"):
        b.addNodeAttribute("mine", value, ids)
    b.removeNodeAttribute("mine", ids)
    with pytest.raises(popart_exception, match="does not have an attribute mine"):
        getattr(b, f"get{kind}NodeAttribute")("mine", ids)


@pytest.mark.parametrize("truth", [True, False])
def test_branches_read_the_parent_graph(truth):
    b = popart.Builder()
    data = normal(3)
    x, condition = feed(b, data), b.addInputTensor("BOOL", [])
    branches = []
    for op in ("neg", "abs"):
        branch = b.createSubgraphBuilder()
        branch.addInputTensorFromParentGraph(x)
        branch.addOutputTensor(getattr(branch.aiOnnx, op)([x]))
        branches.append(branch)
    (y,) = b.aiOnnx.logical_if([condition], 1, *branches)
    assert b.getTensorShape(y) == [3]
    (result,) = evaluate(b, [y], {x: data, condition: np.array(truth)})
    np.testing.assert_array_equal(result, abs(data) if truth else -data)


def test_loop_with_untyped_inputs():
    b = popart.Builder()
    data = normal(3)
    x = feed(b, data)
    body = b.createSubgraphBuilder()
    body.setGraphName("body")
    _, going, carried = (body.addUntypedInputTensor() for _ in range(3))
    body.addInputTensorFromParentGraph(x)
    body.addOutputTensor(going)
    body.addOutputTensor(body.aiOnnx.mul([carried, x]))
    trips, start = b.aiOnnx.constant(np.array(3, np.int32)), b.aiOnnx.constant(np.array(True))
    (y,) = b.aiOnnx.loop([trips, start, x], 1, body)
    assert b.getTensorShape(y) == [3]
    np.testing.assert_allclose(evaluate(b, [y], {x: data})[0], data**4, rtol=1e-6)
    with pytest.raises(popart_exception, match="unknown tensor"):
        b.aiOnnx.relu([carried])
