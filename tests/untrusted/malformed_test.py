"""A file that contradicts itself is refused, with the cause."""

import pytest
from capped import capped, model, outcome
from onnx import AttributeProto, TensorProto, helper

import benday

W = "float[2] w = {3, 4}"
BRANCHES = "then_branch = t () => (r) {{ {0} }}, else_branch = e () => (r) {{ {0} }}"


def branching(body):
    return model(f"y = If<{BRANCHES.format(body)}>(c)", "bool c = {1}")


GRAPHS = {
    "own input": (model("y = Add(x, y)"), "cycle"),
    "cycle": (model("a = Neg(b) b = Neg(a) y = Add(x, a)"), "cycle"),
    "unused cycle": (model("a = Neg(b) b = Neg(a) y = Neg(x)"), "cycle"),
    "cycle in a branch": (branching("r = Neg(s) s = Neg(r)"), "cycle"),
    "cycle through a branch": (branching("r = Neg(y)"), "cycle"),
    "two nodes": (model("y = Neg(x) y = Abs(x)"), "'y' is defined twice"),
    "two outputs": (model("y, y = Split<num_outputs = 2>(x)"), "'y' is defined twice"),
    "node and input": (model("x = Neg(w) y = Neg(x)", W), "'x' is defined twice"),
    "node and weight": (model("w = Neg(x) y = Neg(w)", W), "'w' is defined twice"),
    "two weights": (model("y = Add(x, w)", f"{W}, {W}"), "'w' is defined twice"),
    "twice in a branch": (branching("r = Neg(x) r = Abs(x)"), "'r' is defined twice"),
    "two attributes": (model("y = Elu<alpha = 1.0, alpha = 2.0>(x)"), "'alpha': it is given twice"),
    "undefined": (model("y = Neg(z)"), "reads 'z', which nothing defines"),
    "undefined in a branch": (branching("r = Neg(z)"), "reads 'z', which nothing defines"),
    "no output": (model("z = Neg(x)"), "nothing defines the output 'y'"),
    "string for int": (model('y = Softmax<axis = "0">(x)'), "must be of kind int, not string"),
    "int for ints": (model("y = Transpose<perm = 0>(x)"), "must be of kind ints, not int"),
    "int for graph": (model("y = Loop<body = 1>(x)"), "must be of kind graph, not int"),
    "int for tensor": (model("y = Constant<value = 1>()"), "must be of kind tensor, not int"),
    "reference": (model("y = Elu<alpha: float = @a>(x)"), "refers to 'a'"),
    "device": (model("y = Neg<__ipu_number = 0.5>(x)"), "'__ipu_number' must be an int"),
    "stage": (model("y = Neg<__pipeline_stage = 4294967296>(x)"), "must be an int from 0"),
}


@pytest.mark.parametrize("fault", GRAPHS)
def test_graph(fault):
    source, cause = GRAPHS[fault]
    assert cause in outcome(source)


def test_nodes_may_be_out_of_order_and_share_a_name():
    source = model("y = Neg(a) a = Add(x, w)", W)
    for node in source.graph.node:
        node.name = "same"
    assert outcome(source) == [-4, -6]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": AttributeProto.FLOAT, "i": 2}, "the type FLOAT, but a value of type INT"),
        ({"type": AttributeProto.FLOAT, "f": 2, "s": b"2"}, "but a value of type STRING"),
        ({"f": 2}, "the type UNDEFINED, but a value of type FLOAT"),
        ({"type": AttributeProto.GRAPHS}, "type GRAPHS are not supported"),
    ],
)
def test_attribute_whose_type_is_not_its_value(fields, cause):
    source = model("y = Elu(x)")
    source.graph.node[0].attribute.add(name="alpha", **fields)
    assert cause in outcome(source)


TENSORS = {
    "negative": ({"dims": [-2]}, "the shape [-2] is negative"),
    "two negatives": ({"dims": [-1, -2], "raw_data": bytes(8)}, "is negative"),
    "wraps to zero": ({"dims": [2**32, 2**32], "raw_data": b""}, "is too large"),
    "bytes wrap": ({"dims": [2**62 + 2], "raw_data": bytes(8)}, "is too large"),
    "empty and huge": ({"dims": [0, 2**62, 2**62]}, "is too large"),
    "rank": ({"dims": [1] * 1000, "raw_data": bytes(4)}, "1000 axes, over the limit of 16"),
    "few bytes": ({"dims": [2], "raw_data": bytes(7)}, "has 7 bytes, but its shape [2] needs 8"),
    "many bytes": ({"dims": [2], "raw_data": bytes(9)}, "has 9 bytes"),
    "terabytes": ({"dims": [2**40], "raw_data": bytes(8)}, "has 8 bytes"),
    "few values": ({"dims": [2**40], "float_data": [1]}, "has 1 values"),
    "other field": ({"dims": [2], "int64_data": [1, 2]}, "has 0 values"),
    "few halves of bytes": ({"dims": [5], "data_type": 22, "raw_data": bytes(2)}, "has 2 bytes"),
    "type": ({"dims": [2], "data_type": 99, "raw_data": bytes(8)}, "element type 99"),
}


@pytest.mark.parametrize("fault", TENSORS)
@pytest.mark.parametrize("in_node", [False, True])
def test_tensor(fault, in_node):
    fields, cause = TENSORS[fault]
    tensor = TensorProto(name="w", **{"data_type": TensorProto.FLOAT} | fields)
    source = model("y = Add(x, w)")
    if in_node:
        source.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        source.graph.initializer.append(tensor)
    message = outcome(source)
    assert cause in message
    assert "'w'" in message


def test_every_truncation_and_flipped_byte_is_refused_or_runs():
    whole = model("a = Mul(x, w) y = Softmax<axis = 0>(a)", W).SerializeToString()
    cuts = [whole[:n] for n in range(len(whole) - 8)]  # Up to its first opset.
    flips = [whole[:i] + bytes([byte ^ 0xFF]) + whole[i + 1 :] for i, byte in enumerate(whole)]

    def refused(source):
        try:
            trainer = benday.Trainer(source, loss="mse", optimizer=benday.optim.SGD(1), threads=1)
            trainer.step({"x": [1.0, 2.0], "labels": [0.0, 1.0]})
        except benday.Error:
            return True
        return False

    refusals = capped(lambda: [refused(source) for source in [whole, *cuts, *flips]])
    assert refusals[: 1 + len(cuts)] == [False] + [True] * len(cuts)
