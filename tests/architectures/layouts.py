"""Holds a network's gradients to PyTorch's, and shows how its step moves the axes of images."""

import copy

import exporters
import numpy as np

import benday


def check(network, x, tolerance=1e-4, **options):
    """Returns the step's IR."""
    axes = {"x": {0: "batch"}}
    model = exporters.torchscript(network, {"x": x}, dynamic_axes=axes, do_constant_folding=False)
    trainer = benday.Trainer(model, loss="output", optimizer=benday.optim.SGD(1), **options)
    exact = copy.deepcopy(network).double()
    exact(x.double()).backward()
    gradients = trainer.gradients({"x": x.numpy()})
    for name, weight in exact.named_parameters():
        np.testing.assert_allclose(
            gradients[name], weight.grad, atol=tolerance * weight.grad.abs().max(), err_msg=name
        )
    return trainer._native.dump_ir({"x": x.numpy()}, "simplify_lowered")


def transposes(program):
    return [line for line in program.splitlines() if " transpose(" in line]
