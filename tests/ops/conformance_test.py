"""The test cases that come with the `onnx` package, through benday.onnx_backend."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import benday
from benday import onnx_backend

KINDS = ["node", "simple", "pytorch-converted", "pytorch-operator"]
SUITE = {f"{kind}/{case.name}": case for kind in KINDS for case in load_model_tests(kind=kind)}

# A pattern for the names of cases that must be refused, and one for what the error must say.
REFUSED = [
    ("image_decoder", "ImageDecoder"),
    ("test_gradient_of", r"ai\.onnx\.preview\.training\.Gradient"),
    # ONNX expects one result and ONNX Runtime and PyTorch give another, so either could surprise.
    ("resize_downsample_scales_.*_align_corners|maxunpool_export_with_", "runtimes disagree"),
]

# The expected values come from one particular generator.
RANDOM = "test_bernoulli|test_training_dropout(?!_zero_ratio)"

# These expect 1.9e-7, the rounding error of a float32 FFT, where the exact value is zero.
ROUNDING_ERROR = "test_dft_inverse"


READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def load(folder, role, declared):
    files = sorted(folder.glob(f"{role}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    kinds = [READERS[info.type.WhichOneof("value")] for info in declared]
    return [
        read(proto.FromString(f.read_bytes()))
        for f, (proto, read) in zip(files, kinds, strict=False)
    ]


def results(case):
    """Pairs of a tensor among the outputs and what is expected of it."""
    path = Path(case.model_dir, "model.onnx")
    graph, prepared = onnx.load(path).graph, onnx_backend.prepare(path, threads=1)
    pairs = []
    for folder in Path(case.model_dir).glob("test_data_set_*"):
        outputs = prepared.run(load(folder, "input", graph.input))
        for got, want in zip(outputs, load(folder, "output", graph.output), strict=True):
            assert type(got) is type(want)
            pairs += zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]
    return pairs


def reason_to_refuse(name):
    return next((reason for pattern, reason in REFUSED if re.search(pattern, name)), None)


@pytest.mark.parametrize("name", [name for name in SUITE if not reason_to_refuse(name)])
def test_passes(name):
    case = SUITE[name]
    pairs = results(case)
    assert pairs
    for got, want in pairs:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype == object:
            assert got.tolist() == want.tolist()
        elif not re.search(RANDOM, name):
            atol = 3e-7 if ROUNDING_ERROR in name else case.atol
            np.testing.assert_allclose(np.float64(got), np.float64(want), case.rtol, atol)


@pytest.mark.parametrize("name", [name for name in SUITE if reason_to_refuse(name)])
def test_is_refused_by_name(name):
    with pytest.raises(benday.Error, match=reason_to_refuse(name)):
        results(SUITE[name])
