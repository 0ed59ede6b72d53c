"""The interface of benday.onnx_backend."""

import numpy as np
import pytest
from nodes import make_model
from onnx import helper

import benday
from benday import onnx_backend

X, Y = np.float32([1, 2]), np.float32([5, 3])


def model_of(op):
    nodes = [helper.make_node(op, ["x", "y"], ["z"]), helper.make_node("Neg", ["x"], ["a:0"])]
    return make_model(nodes, {"x": X, "y": Y}, ["z", "a:0"])


@pytest.mark.parametrize("inputs", [[X, Y], (X, Y), {"y": Y, "x": X}])
def test_outputs_come_by_position_and_by_name(inputs):
    outputs = onnx_backend.run_model(model_of("Sub"), inputs)
    assert outputs[0].tolist() == outputs["z"].tolist() == [-4, -1]
    assert outputs[1].tolist() == outputs["a:0"].tolist() == [-1, -2]


def test_inputs_are_data_for_kernels():
    runner = benday.Runner(model_of("Sub"))
    assert runner.plan({"x": X, "y": Y}).constant_bytes == 0
    prepared = onnx_backend.prepare(model_of("Sub"))
    assert [prepared.run(pair)[0].tolist() for pair in ([X, Y], [Y, X])] == [[-4, -1], [4, 1]]


def test_an_input_that_decides_a_shape_may_change():
    node = helper.make_node("Tile", ["x", "repeats"], ["y"])
    prepared = onnx_backend.prepare(make_model([node], {"x": X, "repeats": np.array([1])}, ["y"]))
    assert [prepared.run([X, np.array([count])])[0].size for count in (1, 3, 1)] == [2, 6, 2]


def test_run_node_follows_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"], axis=0), np.zeros((2, 2), np.float32)
    assert onnx_backend.run_node(node, x)[0][0, 0] == 0.5
    assert onnx_backend.run_node(node, [x], opset_version=11)[0][0, 0] == 0.25


def test_devices_and_compatibility():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    assert onnx_backend.is_compatible(model_of("Sub"))
    assert not onnx_backend.is_compatible(model_of("ImageDecoder"))
    assert not onnx_backend.is_compatible(b"no model")
    with pytest.raises(benday.Error, match="must be 'CPU', not 'CUDA'"):
        onnx_backend.prepare(model_of("Sub"), "CUDA")


def test_wrong_number_of_inputs():
    with pytest.raises(benday.Error, match=r"takes 2 inputs \(x, y\), not 1"):
        onnx_backend.run_model(model_of("Sub"), [X])
