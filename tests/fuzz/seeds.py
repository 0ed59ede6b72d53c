"""Writes the inputs that fuzzing starts from: seeds.py TARGET FOLDER."""

import hashlib
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

import benday
from benday import _native
from benday._loading import load_model

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/ops"))
from cases import CASES  # noqa: E402

MAX_BYTES = 4096

FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "f": 1]>
g (float[2, 3] x, bool c) => (float[2, 3] y) <float[3] w = {1, 2, 3}> {
    y = f.Outer<slope = 0.5, otherwise = e () => (float[2, 3] z) { z = Mul(x, w) }>(x, c)
}
<domain: "f", opset_import: ["": 18, "f": 1]>
Outer<slope, otherwise> (a, c) => (b) {
    b = If<then_branch = t () => (float[2, 3] r) { r = f.Inner<alpha: float = @slope>(a) },
           else_branch: graph = @otherwise>(c)
}
<domain: "f", opset_import: ["": 18]>
Inner<alpha: float = 0.1> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
"""

# The model of checkpoint_target.cc.
TRAINED = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }
"""


def with_stored(model, arrays):
    """The model with these of its inputs as initializers."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    inputs = [info for info in model.graph.input if info.name not in arrays]
    copy.graph.ClearField("input")
    copy.graph.input.extend(inputs)
    copy.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return copy


def node_cases():
    """ONNX's conformance cases and Benday's own, each with its inputs."""
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*")):
        model = onnx.load(folder / "model.onnx")
        if all(info.type.HasField("tensor_type") for info in model.graph.input):
            files = [
                folder / f"test_data_set_0/input_{i}.pb" for i in range(len(model.graph.input))
            ]
            arrays = [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
            yield model, {info.name: a for info, a in zip(model.graph.input, arrays, strict=True)}
    for case in CASES:
        yield case.model(case.opsets[-1])


def onnx_seeds():
    yield parser.parse_model(FUNCTIONS).SerializeToString()
    for model, inputs in node_cases():
        for output in model.graph.output:
            output.ClearField("type")
        # Those that may decide a shape; and all, which then are folded or train.
        shapes = {name: a for name, a in inputs.items() if a.dtype.kind != "f" or a.ndim < 2}
        for stored in (shapes, inputs):
            yield with_stored(model, stored).SerializeToString()


def ir_seeds():
    sources = [
        file
        for folder in ("core", "ops", "patterns", "backends")
        for file in (ROOT / folder).rglob("*_test.cc")
    ]
    for source in sources:
        yield from re.findall(rb'R"\((\s*graph.*?)\)"', source.read_bytes(), re.DOTALL)
    for case in CASES:
        model, inputs = case.model(case.opsets[-1])
        runner = _native.Runner(load_model(model), "reference", 1)
        yield runner.dump_ir(inputs, "import").encode()


def checkpoint_seeds():
    optim = benday.optim
    rates = [
        0.1,
        optim.linear(0.1, steps=9, warmup=2),
        optim.cosine(0.1, steps=9),
        optim.polynomial(0.1, steps=9, power=2),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for rate in rates:
            trainer = benday.Trainer(
                parser.parse_model(TRAINED), loss="y", optimizer=optim.AdamW(lr=rate), threads=1
            )
            trainer.step({"x": np.ones((1, 2), np.float32)})
            trainer.save(path := Path(folder, "state"))
            yield path.read_bytes()
    for dtype, width in {"BOOL": 1, "F16": 2, "BF16": 2, "I32": 4, "F64": 8, "I4": 1}.items():
        entry = {"dtype": dtype, "shape": [2], "data_offsets": [0, 2 * width]}
        header = json.dumps({"benday/own_rates": entry}, separators=",:").encode()
        yield len(header).to_bytes(8, "little") + header + bytes(2 * width)


def main(target, folder):
    seeds = {"onnx": onnx_seeds, "ir": ir_seeds, "checkpoint": checkpoint_seeds}[target]
    for seed in seeds():
        if len(seed) <= MAX_BYTES:
            Path(folder, hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
