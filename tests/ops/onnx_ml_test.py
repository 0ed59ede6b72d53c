"""ArrayFeatureExtractor, of the domain ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from nodes import make_model, onnxruntime_session, run
from onnx import helper

import benday


def extractor(x, indices):
    inputs = {"x": np.asarray(x), "indices": np.asarray(indices)}
    node = helper.make_node("ArrayFeatureExtractor", list(inputs), ["y"], domain="ai.onnx.ml")
    model = make_model([node], inputs, ["y"], opset=17)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return model, inputs


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize("indices", [2, [3, 0, 3], [[1], [0]]])
def test_matches_onnx_runtime(dtype, shape, indices):
    model, inputs = extractor(np.arange(np.prod(shape), dtype=dtype).reshape(shape), indices)
    (expected,) = onnxruntime_session(model).run(None, inputs)
    np.testing.assert_array_equal(run(model, inputs)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("x", "indices", "words"),
    [(1.0, [0], "at least one axis"), ([1.0], [1], "index"), ([1.0], [0.0], "integers")],
)
def test_bad_input_is_refused(x, indices, words):
    with pytest.raises(benday.Error, match=words):
        run(*extractor(x, indices))
