"""Compares what Benday trains in an export, and its gradients, with PyTorch.

An exporter may transpose, split, join or fuse parameters, so initializers are not matched to them.
Instead the parameters are moved a little and exported again. The initializers that change are the
ones that must train, and by the chain rule their gradients give the change of the loss. Where an
initializer holds a parameter as it is, the two gradients are also compared element by element.
"""

import copy

import numpy as np
import torch
from onnx import numpy_helper
from torch import nn

import benday


class Positional(nn.Module):
    """Takes its inputs in order, and gives one tensor."""

    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, list(names)

    def forward(self, *tensors):
        result = self.network(**dict(zip(self.names, tensors, strict=True)))
        return result if torch.is_tensor(result) else result[0]


def prepare(architecture, trained=True):
    """A network in inference mode, whose parameters look trained or fresh, and a batch."""
    torch.manual_seed(0)
    network, inputs = architecture()
    network = Positional(network, inputs).eval()
    with torch.no_grad():
        for parameter in learned(network).values() if trained else []:
            fan_in = parameter[0].numel() if parameter.dim() > 1 else 25
            parameter += torch.randn_like(parameter) * fan_in**-0.5
        for name, buffer in network.named_buffers():
            if trained and name.endswith(("running_mean", "running_var")):
                buffer += torch.rand_like(buffer)
    return network, inputs


def learned(network):
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


def initializers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def compare(network, inputs, export):
    output = network(*inputs.values())
    labels = torch.randn_like(output)
    nn.functional.mse_loss(output, labels).backward()
    parameters = {name: p for name, p in learned(network).items() if p.grad is not None}

    model = export(network, inputs)
    trainer = benday.Trainer(model, loss="mse", optimizer=benday.optim.SGD(lr=0), threads=1)
    batch = {value.name: inputs[value.name].numpy() for value in model.graph.input}
    assert_close(trainer.predict(batch)["output"], output.detach().numpy(), "the output")
    gradients = trainer.gradients(batch | {"labels": labels.numpy()})

    moved, expected_change = move_uphill(network, parameters)
    before, after = initializers(model), initializers(export(moved, inputs))
    assert before.keys() == after.keys()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    # A tied weight that the exporter split trains as one again.
    for name in changed - gradients.keys():
        assert any(np.array_equal(before[name].T, before[tied]) for tied in gradients), name
    assert gradients.keys() <= changed

    change = sum(
        np.sum(gradients[name] * np.float64(after[name] - before[name])) for name in gradients
    )
    np.testing.assert_allclose(change, expected_change, rtol=5e-3)

    floor = 1e-3 * max(p.grad.norm().item() for p in parameters.values())
    for name, parameter in parameters.items():
        copies = copies_of(parameter.detach().numpy(), before, gradients)
        if copies:
            assert_close(sum(copies), parameter.grad.numpy(), name, floor)


def move_uphill(network, parameters):
    """A copy with each parameter moved, and the first-order change of the loss."""
    moved, change = copy.deepcopy(network), 0.0
    with torch.no_grad():
        for name, parameter in parameters.items():
            step = 1e-3 * torch.rand_like(parameter) * torch.where(parameter.grad < 0, -1, 1)
            moved.get_parameter(name).add_(step)
            change += (step * parameter.grad).sum().item()
    return moved, change


def copies_of(parameter, stored, gradients):
    """The gradients of the initializers that hold `parameter` or its transpose."""
    found = []
    for name, gradient in gradients.items():
        if np.array_equal(stored[name], parameter):
            found.append(gradient)
        elif np.array_equal(stored[name].T, parameter):
            found.append(gradient.T)
    return found


def assert_close(got, want, what, floor=0.0):
    assert got.shape == want.shape, what
    assert np.linalg.norm(got - want) <= 1e-3 * max(np.linalg.norm(want), floor), what
