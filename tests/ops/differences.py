"""Compares a model's gradients with central differences in double precision."""

import numpy as np
from nodes import untyped
from onnx import helper, numpy_helper

import benday

STEP = 1e-6


def add_loss(model, inputs, variables, weights):
    """The `variables` become initializers, and `loss` is the weighted sum of the outputs.

    It also has the sum of each variable, so that all are trained even if no output has a slope.
    """
    model = type(model).FromString(model.SerializeToString())
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in variables)
    terms = {name: np.ones_like(inputs[name]) for name in variables} | weights
    for name, weight in terms.items():
        row, column = f"{name}.row", f"{name}.column"
        graph.initializer.append(numpy_helper.from_array(weight.reshape(-1, 1), column))
        graph.node.extend(
            [
                helper.make_node("Flatten", [name], [row], axis=0),
                helper.make_node("Cast", [row], [f"{row}.wide"], to=11),
                helper.make_node("Cast", [column], [f"{column}.wide"], to=11),
                helper.make_node("MatMul", [f"{row}.wide", f"{column}.wide"], [f"{name}.term"]),
            ]
        )
    graph.node.append(helper.make_node("Sum", [f"{name}.term" for name in terms], ["loss"]))
    graph.output.extend(untyped(["loss"]))
    return model


def gradients(model, inputs, variables, weights):
    trainer = benday.Trainer(
        add_loss(model, inputs, variables, weights),
        loss="loss",
        optimizer=benday.optim.SGD(lr=0),
        train=variables,
        threads=1,
    )
    found = trainer.gradients({name: x for name, x in inputs.items() if name not in variables})
    return {name: found[name] - 1 for name in variables}


def check_gradients(build, variables, random=False):
    """`build(dtype)` gives a model and its inputs. Returns whether any gradient is not zero.

    The float32 gradients are checked too, since they run on other kernels.
    """
    model, inputs = build(np.float64)
    runner = benday.Runner(model, threads=1)

    def outputs_at(point):
        # A new runner draws the same random values as a new trainer.
        return (benday.Runner(model, threads=1) if random else runner).run(point)

    generator = np.random.default_rng(0)
    weights = {
        name: generator.uniform(0.5, 1.5, y.shape) * generator.choice([-1, 1], y.shape)
        for name, y in outputs_at(inputs).items()
        if y.dtype.kind == "f"
    }

    def loss_at(name, index, shift):
        moved = inputs[name].copy()
        moved[index] += shift
        outputs = outputs_at(inputs | {name: moved})
        return sum(np.sum(outputs[output] * weight) for output, weight in weights.items())

    doubles = gradients(model, inputs, variables, weights)
    singles = gradients(*build(np.float32), variables, weights)
    for name in variables:
        slopes = np.zeros(inputs[name].shape)
        for index in np.ndindex(slopes.shape):
            slopes[index] = (loss_at(name, index, STEP) - loss_at(name, index, -STEP)) / (2 * STEP)
        scale = max(np.abs(slopes).max(initial=0), 1)
        np.testing.assert_allclose(doubles[name], slopes, rtol=0, atol=1e-7 * scale, err_msg=name)
        np.testing.assert_allclose(singles[name], slopes, rtol=0, atol=2e-4 * scale, err_msg=name)
    return any(np.any(gradient != 0) for gradient in doubles.values())
