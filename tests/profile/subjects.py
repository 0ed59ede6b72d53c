"""Models to profile."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import benday
import popart

WIDTH = 32


def mlp(layers=3, width=WIDTH, dtype=np.float32, names=None, batch="batch"):
    """MatMul and Tanh, from x[batch, width] to y. Layer i's product and weight get `names[i]`."""
    generator = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for i, name in enumerate(names or [f"layer{i}" for i in range(layers)]):
        array = (generator.normal(size=(width, width)) / width**0.5).astype(dtype)
        weights.append(numpy_helper.from_array(array, f"{name}.weight"))
        nodes.append(helper.make_node("MatMul", [x, f"{name}.weight"], [f"a{i}"], name))
        nodes.append(helper.make_node("Tanh", [f"a{i}"], [x := f"h{i}"], f"tanh{i}"))
    nodes[-1].output[0] = "y"
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, [batch, width]) for name in "xy")
    graph = helper.make_graph(nodes, "mlp", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def counting_loop(count):
    """Takes the sine of x[4] `count` times."""
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        graph (float[4] x) => (float[4] y) <int64 count = {{{count}}}> {{
            y = Loop(count, "", x) <body = body(int64 i, bool go, float[4] a)
                => (bool again, float[4] b) {{ again = Identity(go) b = Sin(a) }}>
        }}""")


def batch(rows=8, width=WIDTH):
    x = np.random.default_rng(1).normal(size=(rows, width)).astype(np.float32)
    return {"x": x, "labels": x.argmax(axis=1)}


def trainer(model=None, **options):
    defaults = {"loss": "cross_entropy", "optimizer": benday.optim.AdamW(lr=0.01), "threads": 1}
    return benday.Trainer(model or mlp(), **defaults | options)


def pipeline(device, ipus=3, micro_batches=6, layers=1, rows=4, width=WIDTH, dtype=np.float32):
    """A PopART session with `layers` residual blocks on each IPU. `device` is "cpu" or "ipu"."""
    builder = popart.Builder()
    ops = builder.aiOnnx
    x = builder.addInputTensor("FLOAT16" if dtype == np.float16 else "FLOAT", [rows, width], "x")

    def product(x, name, *shape):
        weight = builder.addInitializedInputTensor(np.full(shape, 0.01, dtype), f"{name}.weight")
        return ops.matmul([x, weight], name)

    for layer in range(ipus * layers):
        with builder.virtualGraph(layer // layers), builder.nameScope(f"block{layer}"):
            hidden = builder.aiGraphcore.gelu([product(x, "up", width, 4 * width)])
            x = ops.add([x, product(hidden, "down", 4 * width, width)])
    with builder.virtualGraph(ipus - 1):
        loss = builder.aiGraphcore.l1loss([x], 0.1)
    options = popart.SessionOptions()
    options.virtualGraphMode = popart.VirtualGraphMode.Manual
    options.enablePipelining = options.enableGradientAccumulation = True
    options.accumulationFactor = micro_batches
    manager = popart.DeviceManager()
    if device == "cpu":
        info = manager.createCpuDevice()
    else:
        info = manager.createIpuModelDevice({"numIPUs": ipus})
    flow = popart.DataFlow(1, [loss])
    optimizer = popart.SGD({"defaultLearningRate": (0.1, True), "defaultMomentum": (0.9, True)})
    return popart.TrainingSession(
        builder.getModelProto(), flow, loss, optimizer, info, userOptions=options
    )
