"""PyTorch modules as ONNX files, for the tests of accumulation and budgets."""

import io
import warnings

import numpy as np
import torch


def export(network, example, *, dynamic=True):
    """From `x` to `y`, in training mode, with the weights under their own names."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.as_tensor(example),),
            file,
            dynamo=False,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": [0]} if dynamic else None,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    return file.getvalue()


def seeded(*layers):
    """No two tensors are equal, so the exporter merges none."""
    network = torch.nn.Sequential(*layers)
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return network


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)
