"""Plain ONNX models on the simulated IPU."""

import time

import numpy as np
import onnx
import pytest

import benday


def model(graph, **weights):
    result = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    result.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return result


def test_convolutions_run_on_the_fast_kernels():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(4, 64, 34, 34)).astype(np.float32)
    w = generator.normal(size=(64, 64, 3, 3)).astype(np.float32)
    network = model("g (float[4,64,34,34] x) => (float[4,64,32,32] y) { y = Conv(x, w) }", w=w)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    expected = np.einsum("nchwij,fcij->nfhw", windows, w, optimize=True)

    def least_time(device):
        runner, times = benday.Runner(network, device, threads=1), []
        for _ in range(4):
            start = time.thread_time()
            y = runner.run({"x": x})["y"]
            times.append(time.thread_time() - start)
        np.testing.assert_allclose(y, expected, atol=1e-3)
        return min(times)

    # Plain loops take over a hundred times as long.
    assert least_time("ipu_sim") < 10 * least_time("cpu")


@pytest.mark.parametrize(
    ("body", "charged"),
    [
        ("y = Gemm<alpha = 0.5>(x, x)", False),
        ("a = Cast<to = 1>(x) b = Exp(a) y = Cast<to = 10>(b)", True),
    ],
)
def test_only_the_models_own_casts_take_time(body, charged):
    network = model(f"g (float16[64,64] x) => (float16[64,64] y) {{ {body} }}")
    runner = benday.Runner(network, "ipu_sim", threads=1)
    steps = runner.profile({"x": np.zeros((64, 64), np.float16)}).data["steps"]
    assert [step["seconds"] > 0 for step in steps if step["op"] == "cast"] == [charged] * 2
