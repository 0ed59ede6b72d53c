"""Each op gives the right values at every opset that defines it differently."""

import numpy as np
import pytest
from cases import CASES
from nodes import EVALUATOR, RANDOM, REGISTERED, onnxruntime_session, run, schemas
from onnx import helper
from onnx.reference import ReferenceEvaluator

from benday.onnx_backend import run_node

# malformed_test.py checks that these are refused.
REFUSED_ATTRIBUTES = {"sparse_value"}


def expected_outputs(case, opset):
    if callable(case.expect):
        inputs, constants = case.arrays()
        result = case.expect(*(array for _, array in sorted((inputs | constants).items())))
        return result if isinstance(result, list) else [result]
    # ONNX Runtime lacks the oldest and the newest opsets, where the op is then the same.
    nearest_first = sorted(case.opsets, key=lambda other: abs(other - opset))
    for other in [] if case.expect == EVALUATOR else nearest_first:
        model, inputs = case.model(other)
        try:
            session = onnxruntime_session(model)
        except Exception:  # Its errors have no common base.
            continue
        return session.run(None, inputs)
    model, inputs = case.model(opset)
    return ReferenceEvaluator(model).run(None, inputs)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values(case):
    assert case.opsets
    for opset in case.opsets:
        expected = expected_outputs(case, opset)
        for device in ("cpu", "reference"):
            for got, want in zip(run(*case.model(opset), device), expected, strict=True):
                where = f"at opset {opset} on {device}"
                assert (got.dtype, got.shape) == (want.dtype, want.shape), where
                if got.dtype.kind in "biuO" and case.expect != RANDOM:
                    np.testing.assert_array_equal(got, want, err_msg=where)
                elif case.expect != RANDOM:
                    np.testing.assert_allclose(
                        np.float64(got), np.float64(want), rtol=1e-4, atol=2e-5, err_msg=where
                    )


@pytest.mark.parametrize("op", REGISTERED)
def test_cases_cover_every_definition_and_attribute(op):
    cases = [case for case in CASES if case.op == op]
    live = {opset: schema for opset, schema in schemas(op).items() if not schema.deprecated}
    assert live.keys() <= {opset for case in cases for opset in case.opsets}
    attributes = {name for schema in live.values() for name in schema.attributes}
    assert attributes - {name for case in cases for name in case.attributes} <= REFUSED_ATTRIBUTES


@pytest.mark.parametrize("length", [1031, 16_000, 3 * 1031])
def test_long_fourier_transforms_and_their_inverses(length):
    signal = np.random.default_rng(0).normal(size=(1, length, 1))
    (spectrum,) = run_node(helper.make_node("DFT", ["x"], ["y"], onesided=1), [signal])
    np.testing.assert_allclose(spectrum @ [1, 1j], np.fft.rfft(signal[..., 0]), atol=1e-8)
    inverse = helper.make_node("DFT", ["y", "n"], ["x"], onesided=1, inverse=1)
    np.testing.assert_allclose(run_node(inverse, [spectrum, length])[0], signal, atol=1e-10)
