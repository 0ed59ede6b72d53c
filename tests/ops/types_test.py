"""Each op takes all the types that ONNX defines it on, and gives what a wide type gives."""

import numpy as np
import pytest
from element_types import TYPES, Probe
from nodes import RANDOM, REGISTERED

TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3}


def widest(name, defined):
    kind = ["double", "float"] if "int" not in name else ["uint64"] if name[0] == "u" else ["int64"]
    return TYPES[next((wide for wide in kind if wide in defined and name != "double"), name)]


@pytest.mark.parametrize("op", [op for op in REGISTERED if Probe(op).defined])
def test_types(op):
    probe = Probe(op)
    for name in probe.defined:
        print(name)
        dtype = np.dtype(TYPES[name])
        wides = probe.run(name, widest(name, probe.defined))
        for got, wide in zip(probe.run(name), wides, strict=True):
            assert got.dtype in (dtype, wide.dtype), name
            assert got.shape == wide.shape, name
            if probe.case.expect != RANDOM:
                want = np.float64(wide.astype(got.dtype))
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                atol = TOLERANCES.get(name, 1e-5) * scale
                np.testing.assert_allclose(np.float64(got), want, rtol=0, atol=atol, err_msg=name)
