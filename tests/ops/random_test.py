"""Random ops have the distributions that their attributes ask for."""

import numpy as np
import pytest
from nodes import make_model, run
from onnx import helper, parser

COUNT = 20_000
ONES = np.ones(COUNT, np.float32)


def draw(op, *arrays, outputs=("y",), opset=22, **attributes):
    inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    node = helper.make_node(op, list(inputs), outputs, **attributes)
    return run(make_model([node], inputs, outputs, opset), inputs)


def test_uniform():
    for (y,) in (
        draw("RandomUniform", shape=[COUNT], low=2.0, high=6.0),
        draw("RandomUniformLike", ONES, low=2.0, high=6.0),
    ):
        assert 2 <= y.min() <= y.max() <= 6
        assert np.quantile(y, [0.25, 0.5, 0.75]) == pytest.approx([3, 4, 5], abs=0.06)


def test_normal():
    for (y,) in (
        draw("RandomNormal", shape=[COUNT], mean=1.0, scale=2.0),
        draw("RandomNormalLike", ONES, mean=1.0, scale=2.0),
    ):
        assert np.quantile(y, [0.0228, 0.1587, 0.5, 0.9772]) == pytest.approx(
            [-3, -1, 1, 5], abs=0.15
        )


def test_bernoulli():
    (y,) = draw("Bernoulli", np.float32([[0], [0.2], [1]]) * ONES)
    assert y.mean(1) == pytest.approx([0, 0.2, 1], abs=0.01)


def test_multinomial():
    (y,) = draw("Multinomial", np.float32([[0, -np.inf, np.log(3)]]), sample_size=COUNT)
    assert np.bincount(y[0]) / COUNT == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_dropout_scales_what_its_mask_keeps():
    for y, mask in (
        draw("Dropout", ONES, np.float32(0.2), True, outputs=["y", "mask"]),
        draw("Dropout", ONES, ratio=0.2, outputs=["y", "mask"], opset=6),
    ):
        assert mask.mean() == pytest.approx(0.8, abs=0.01)
        np.testing.assert_allclose(y, mask * 1.25, rtol=1e-6)


def test_seed_selects_the_values():
    first, again, other = (
        draw("RandomUniform", shape=[8], seed=seed)[0] for seed in (1.0, 1.0, 2.0)
    )
    assert (first == again).all()
    assert (first != other).all()


def test_each_node_and_each_iteration_draws_anew():
    body = parser.parse_graph("""g (float[1] x) => (float[1] a, float[1] b) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
    }""")
    values = draw("Scan", ONES[:8, None], outputs=["y", "z"], body=body, num_scan_inputs=1)
    assert np.unique(values).size == 16
