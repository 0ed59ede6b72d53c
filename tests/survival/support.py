"""A small classifier, and ways to run things in other processes."""

import contextlib
import multiprocessing
import os
import signal

import numpy as np
import onnx
from onnx import numpy_helper

import benday
import popart

FORK = multiprocessing.get_context("fork")
PATIENCE = 120  # Seconds after which a process counts as hung.


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


def parse(text, weights, opset=17):
    """The bytes of a graph in ONNX's text syntax, with `weights` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> graph {text}')
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model.SerializeToString()


def classifier(width=8):
    """From x[n, 4] to three scores, with dropout."""
    return parse(
        """(float[n, 4] x) => (float[n, 3] y) {
            a = MatMul(x, first)
            h = Tanh(a)
            kept = Dropout(h, ratio, training)
            y = MatMul(kept, second)
        }""",
        {
            "first": normal(4, width),
            "second": normal(width, 3),
            "ratio": np.float32(0.25),
            "training": np.True_,
        },
    )


def examples(rows=16, seed=0):
    x = normal(rows, 4, seed=seed)
    return {"x": x, "labels": x[:, :3].argmax(axis=1)}


def make_trainer(model=None, **options):
    defaults = {"loss": "cross_entropy", "optimizer": benday.optim.AdamW(lr=0.02), "threads": 1}
    return benday.Trainer(model or classifier(), **(defaults | options))


class PopartRun:
    """SGD on the sum of the squares of x w."""

    def __init__(self, width=8, rows=2):
        self.builder = popart.Builder()
        ops = self.builder.aiOnnx
        x = self.builder.addInputTensor("FLOAT", [rows, 4], "x")
        y = ops.matmul([x, self.builder.addInitializedInputTensor(normal(4, width), "w")])
        loss = ops.reducesum([ops.mul([y, y])], keepdims=0)
        self.session = popart.TrainingSession(
            self.builder.getModelProto(),
            popart.DataFlow(1, [loss]),
            loss,
            popart.ConstSGD(0.01),
            popart.DeviceManager().createCpuDevice(),
        )
        self.session.prepareDevice()
        self.session.weightsFromHost()
        self.x = normal(rows, 4)

    def step(self):
        self.session.run(popart.PyStepIO({"x": self.x}, self.session.initAnchorArrays()))


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert actual[name].tobytes() == array.tobytes(), name


@contextlib.contextmanager
def forked(work):
    """Runs `work` in a child, which is killed if it outlasts the block."""
    child = FORK.Process(target=work)
    child.start()
    try:
        yield child
    finally:
        if child.is_alive():
            os.kill(child.pid, signal.SIGKILL)
        child.join()


def run_forked(work):
    """The exit code of a child that runs `work`, or None if it hangs."""
    with forked(work) as child:
        child.join(PATIENCE)
        return child.exitcode
