"""A node that is malformed or refused gives an error that names it and says what is wrong."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from cases import CASES
from mutations import damaged_models
from nodes import NEWEST, REGISTERED, X, case, floats, ints, run, scalar
from onnx import TensorProto, helper, numpy_helper, parser

import benday

IMAGE = X(1, 2, 4, 4)
SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.float32([1])), numpy_helper.from_array(np.array([0])), [2]
)
BROKEN_BODY = parser.parse_graph("g (float[2] a) => (float[2] b) { b = Flatten<axis = 5>(a) }")

ERRORS = [
    (case("Add", X(2)), "takes 2 inputs, not 1"),
    (case("Add", X(2), X(3)), "[2] and [3] do not broadcast"),
    (case("Add", X(2), [1, 2]), "int64"),
    (case("Relu", X(2), slope=1.0), "no attribute 'slope'"),
    (case("Elu", X(2), alpha=1), "'alpha' must be of kind float, not int"),
    (case("Concat", X(2)), "'axis' is missing"),
    (case("Softmax", X(2, 3), axis=2), "axis 2 is out of range for a tensor with 2 axes"),
    (case("Transpose", X(2, 3), perm=[1, 1]), "axis 1 is listed twice"),
    (case("Reshape", X(2, 3), ints(4, -1)), "cannot reshape [2,3] to [4,-1]"),
    (case("Slice", X(4), ints(0), ints(4), ints(0), ints(0)), "a step must not be zero"),
    (case("Split", X(4), ints(1, 2), outputs=2), "cannot split an axis of size 4 into [1,2]"),
    (case("Pad", X(4), ints(1, 1), mode="mirror"), "one of constant, reflect, edge, wrap"),
    (case("Einsum", X(2, 3), equation="ijk->i"), "the equation 'ijk->i' is malformed"),
    (case("Conv", IMAGE, X(1, 2, 5, 5)), "spans 5 does not fit into a padded axis of size 4"),
    (case("LSTM", X(2, 1, 3), X(1, 8, 4), X(1, 8, 2)), "W must have shape [1,8,3], not [1,8,4]"),
    (case("BitCast", X(2), to=TensorProto.INT16), "float32 and int16 differ in width"),
    (case("Scan", X(3, 2), body=BROKEN_BODY, num_scan_inputs=1), "Flatten 'b': axis 5"),
    (case("Scan", X(2), X(3, 2), body=BROKEN_BODY, num_scan_inputs=1), "1 inputs, but is given 2"),
    # Found when the model runs.
    (case("Gather", X(3), [1, 3]), "index 3"),
    (case("SoftmaxCrossEntropyLoss", X(2, 3), [0, -1]), "label -1"),
    (case("RoiAlign", IMAGE, np.float32([[0, 0, 40, 40]]), [0]), "number of samples in a bin"),
    # Either reading would ignore an attribute.
    (case("ReduceSum", X(2, 3), ints(0), axes=[1]), "'axes' is given both"),
    (case("Clip", X(3), X(), min=0.0), "'min' is given both"),
    (case("Conv", IMAGE, X(1, 2, 2, 2), auto_pad="VALID", pads=[1] * 4), "pads and auto_pad"),
    (case("Constant", value_int=1, value_float=2.0), "exactly one value"),
    (case("Resize", IMAGE, floats(1, 1, 2, 2), antialias=1, until=10), "needs a newer opset"),
    # Valid, and refused.
    (case("Cast", X(2), to=TensorProto.STRING), "cannot give strings"),
    (case("Constant", sparse_value=SPARSE), "SPARSE_TENSOR"),
    (case("Neg", np.array([1], ml_dtypes.int4)), "int4 is only for storage"),
    (case("Not", "s", before="s = SequenceEmpty()"), "needs tensors, not a sequence"),
    (case("SequenceAt", "s", scalar(0), before="s = SequenceEmpty()"), "sequence of length 0"),
]


@pytest.mark.parametrize(("node", "message"), ERRORS, ids=[node.op for node, _ in ERRORS])
def test_error_says_what_is_wrong(node, message):
    with pytest.raises(benday.Error, match=re.escape(message)) as raised:
        run(*node.model(min(node.until, NEWEST)))
    assert node.op in str(raised.value) or "Flatten" in message


@pytest.mark.parametrize("op", REGISTERED)
def test_damaged_nodes_run_or_give_an_error_that_names_them(op):
    errors = []
    for valid in CASES:
        for model, inputs in damaged_models(valid) if valid.op == op else []:
            try:
                run(model, inputs)
            except benday.Error as error:
                errors.append(str(error))
    assert [error for error in errors if not re.search(r"[A-Z]\w* '\w+'", error)] == []


def test_every_op_of_onnx_is_registered_but_one():
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    assert defined - set(REGISTERED) == {"ImageDecoder"}
