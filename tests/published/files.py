"""Builds small files from text, and holds Benday to what ONNX Runtime makes of them."""

import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

import benday

DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}


def normal(deviation=0.5, **shapes):
    """Each array's values follow from its name and its shape."""
    return {
        name: np.random.default_rng([zlib.crc32(name.encode()), *shape])
        .normal(0, deviation, shape)
        .astype("f4")
        for name, shape in shapes.items()
    }


def typed(dtype, **values):
    return {name: np.array(value, dtype) for name, value in values.items()}


def codes(dtype, low, high, **shapes):
    generator = np.random.default_rng(0)
    return {n: generator.integers(low, high, shape).astype(dtype) for n, shape in shapes.items()}


def build(nodes, inputs, stored=None, outputs="y", opset=21, any_size=False):
    """`nodes` are protos, or ONNX's text with `ms.` and `ml.` for the two domains."""
    if isinstance(nodes, str):
        text = nodes.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")
        nodes = parser.parse_graph(f"g () => () {{ {text} }}").node
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [f"size{axis}" for axis in range(array.ndim)] if any_size else array.shape,
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "g",
        declared,
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(array, name) for name, array in (stored or {}).items()],
    )
    opsets = [helper.make_opsetid(*pair) for pair in (DOMAINS | {"": opset}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def stored_in(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def with_values(model, arrays):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.name in arrays:
            tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
    return copy


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(got, want, within=1e-4, name=""):
    """`within` is a share of the largest value."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind != "f":
        assert got.tolist() == want.tolist(), name
        return
    limit = within * np.abs(want).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=limit, err_msg=name)


def assert_runs(model, *batches, within=1e-4, devices=("cpu", "reference")):
    for device in devices:
        runner = benday.Runner(model, device, threads=2)
        for batch in batches:
            got = runner.run(batch)
            for name, want in oracle(model, batch).items():
                assert_close(got[name], want, within, name)


def trainer_of(model, loss="mse", lr=0.1, **options):
    return benday.Trainer(model, loss=loss, optimizer=benday.optim.SGD(lr), threads=2, **options)


def assert_gradients(model, batch, trained, step=3e-3):
    """Exactly `trained` train, and each has the slope that ONNX Runtime's first output shows."""
    first = model.graph.output[0].name
    labels = normal(labels=oracle(model, batch)[first].shape)
    gradients = trainer_of(model).gradients(batch | labels)
    assert set(gradients) == set(trained.split())
    for name, gradient in gradients.items():
        weight = stored_in(model)[name]
        direction = normal(1, direction=weight.shape)["direction"]
        above, below = (
            oracle(with_values(model, {name: weight + sign * step * direction}), batch)[first]
            for sign in (np.float32(1), np.float32(-1))
        )
        errors = [np.mean(np.float64(y - labels["labels"]) ** 2) for y in (above, below)]
        slope = (errors[0] - errors[1]) / (2 * step)
        assert abs(np.vdot(gradient, direction) - slope) < 0.02 * np.linalg.norm(gradient) + 5e-5, (
            name
        )


def exported(trainer, folder):
    trainer.export(folder / "trained.onnx")
    return onnx.load(folder / "trained.onnx")
