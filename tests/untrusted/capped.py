"""Opens models in a child process that has little memory and little CPU time."""

import multiprocessing
import resource
from pathlib import Path

import numpy as np
from onnx import parser

import benday

EXTRA_BYTES = 2 << 30
CPU_SECONDS = 30
X = {"x": np.float32([1, 2])}


def model(body, initializers="", functions=""):
    """From ONNX's text form. The body computes y from x."""
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "f": 1]>
        g (float[2] x) => (float[?] y) <{initializers}> {{ {body} }} {functions}""")


def capped(action):
    """What `action` returns, or the message of its benday.Error. Anything else fails."""

    def child():
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + EXTRA_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        try:
            sender.send(action())
        except benday.Error as error:
            sender.send(str(error))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()
        assert process.exitcode == 0


def outcome(source, inputs=X):
    """The model's output y as a list, or why it was refused."""
    return capped(lambda: benday.Runner(source, threads=1).run(inputs)["y"].tolist())
