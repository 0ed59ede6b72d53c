"""Inference, against ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import assert_close, encoder, mlp, normal, onnx_runtime, parse, token_examples

import benday


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_runner_matches_onnx_runtime(device):
    runner = benday.Runner(encoder(), device=device, threads=1)
    for rows, length in [(4, 5), (1, 3), (4, 5)]:
        inputs = {name: array[:rows, :length] for name, array in token_examples().items()}
        assert_close(runner.run(inputs), onnx_runtime(encoder(), inputs))


def test_outputs_have_the_order_and_the_types_of_the_model():
    model = parse(
        """(float[n] x) => (bool[n] z, int64[1] size, float16[n] half, float[n] same) {
            z = IsNaN(x)
            size = Shape(x)
            half = Cast<to = 10>(x)
            same = Identity(x)
        }"""
    )
    inputs = {"x": np.array([1.5, np.nan], np.float32)}
    outputs, expected = benday.Runner(model).run(inputs), onnx_runtime(model, inputs)
    assert list(outputs) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)
    assert not np.shares_memory(outputs["same"], inputs["x"])


def test_an_input_that_decides_a_shape_is_read_on_every_run():
    runner = benday.Runner(
        parse("(float[6] x, int64[2] to) => (float[a, b] y) {y = Reshape(x, to)}")
    )
    for shape in [(2, 3), (3, 2), (2, 3)]:
        assert runner.run({"x": normal(6), "to": np.array(shape)})["y"].shape == shape


def test_empty_batch_gives_empty_outputs():
    assert benday.Runner(mlp()).run({"x": normal(0, 4)})["y"].shape == (0, 3)


def test_threads_share_a_runner_and_keep_their_results():
    runner, batches = benday.Runner(mlp()), [{"x": normal(1 + i % 3, 4, seed=i)} for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(runner.run, batches))
    for batch, result in zip(batches, results, strict=True):
        assert_close(result, onnx_runtime(mlp(), batch))
