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
    # Strings, and inputs or outputs of the model that are not tensors.
    ("string|strnorm|regex|label_encoder", "STRING"),
    (
        "sequence_(?!.*(batch|time)|model)|_seq(_none)?$|_to_sequence|_sequence$",
        "[Ss]equence",
    ),
    ("_opt$|element_optional_|has_element_(tensor|empty_optional)", "[Oo]ptional"),
    # Types below the 4-bit integers in use.
    ("(?i)int2|float4", "INT2|FLOAT4E2M1"),
    # The shape of the result depends on the values of the input.
    ("test_compress|test_nonzero", "depends on data"),
    ("test_unique", "Unique"),
    ("nonmaxsuppression", "NonMaxSuppression"),
    ("image_decoder", "ImageDecoder"),
    # Domains other than ai.onnx.
    ("test_ai_onnx_ml(?!_array_feature_extractor)", r"ai\.onnx\.ml"),
    ("test_(adagrad|adam|(nesterov_)?momentum|gradient_of)", r"ai\.onnx\.preview\.training"),
    ("flexattention(?!.*expanded)", r"ai\.onnx\.preview\.FlexAttention"),
    # ONNX expects one result and ONNX Runtime and PyTorch give another, so either could surprise.
    ("resize_downsample_scales_.*_align_corners|maxunpool_export_with_", "runtimes disagree"),
]

# The expected values come from one particular generator.
RANDOM = "test_bernoulli|test_training_dropout(?!_zero_ratio)"

# These expect 1.9e-7, the rounding error of a float32 FFT, where the exact value is zero.
ROUNDING_ERROR = "test_dft_inverse"


def load(folder, role):
    files = sorted(folder.glob(f"{role}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def results(case):
    """Pairs of an output and what is expected of it."""
    prepared = onnx_backend.prepare(Path(case.model_dir, "model.onnx"), threads=1)
    return [
        pair
        for folder in Path(case.model_dir).glob("test_data_set_*")
        for pair in zip(prepared.run(load(folder, "input")), load(folder, "output"), strict=True)
    ]


def reason_to_refuse(name):
    return next((reason for pattern, reason in REFUSED if re.search(pattern, name)), None)


@pytest.mark.parametrize("name", [name for name in SUITE if not reason_to_refuse(name)])
def test_passes(name):
    case = SUITE[name]
    pairs = results(case)
    assert pairs
    for got, want in pairs:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if not re.search(RANDOM, name):
            atol = 3e-7 if ROUNDING_ERROR in name else case.atol
            np.testing.assert_allclose(np.float64(got), np.float64(want), case.rtol, atol)


@pytest.mark.parametrize("name", [name for name in SUITE if reason_to_refuse(name)])
def test_is_refused_by_name(name):
    with pytest.raises(benday.Error, match=reason_to_refuse(name)):
        results(SUITE[name])
