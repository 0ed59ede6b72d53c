"""Runs an op's first case in each element type."""

import ml_dtypes
import numpy as np
from cases import CASES
from nodes import run, schemas
from onnx import helper

# By ONNX's names for them.
TYPES = {
    "float": np.float32,
    "double": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
    "int16": np.int16,
    "int32": np.int32,
    "int64": np.int64,
    "uint8": np.uint8,
    "uint16": np.uint16,
    "uint32": np.uint32,
    "uint64": np.uint64,
    "bool": np.bool_,
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "float8e8m0": ml_dtypes.float8_e8m0fnu,
    "int4": ml_dtypes.int4,
    "uint4": ml_dtypes.uint4,
}

# The ops whose data is not their first input.
DATA_INPUT = {"Loop": 2, "OneHot": 2, "Where": 1}


class Probe:
    """Varies the type of an op's data, and of the inputs that ONNX requires to match it."""

    def __init__(self, op):
        newest = max(opset for opset, schema in schemas(op).items() if not schema.deprecated)
        self.case = next(case for case in CASES if case.op == op and newest in case.opsets)
        self.opset = newest
        schema = schemas(op)[newest]
        formal = [
            schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(self.case.inputs))
        ]
        self.varied, self.defined = [], []
        if formal:
            data = formal[DATA_INPUT.get(op, 0)]
            self.varied = [f"x{i}" for i, one in enumerate(formal) if one.type_str == data.type_str]
            kinds = data.types
            if self.case.before:  # The data is a sequence, made of the captured inputs.
                self.varied = self.case.variables
                kinds = {kind.removeprefix("seq(")[:-1] for kind in kinds}
            self.defined = [name for name in TYPES if f"tensor({name})" in kinds]

    def run(self, type_name, computed_in=None):
        """The outputs for data that is rounded to a type, and held in that or in `computed_in`."""
        dtype = np.dtype(TYPES[type_name])
        inputs, constants = self.case.arrays()
        for arrays in (inputs, constants):
            for name in arrays.keys() & self.varied:
                x = arrays[name]
                if "float" not in dtype.name and x.dtype.kind == "f":
                    x = (
                        x > 0
                        if type_name == "bool"
                        else np.ceil(np.abs(np.nan_to_num(x, posinf=1)))
                    )
                elif type_name == "float8e8m0":
                    x = np.abs(x)
                arrays[name] = np.asarray(x).astype(dtype).astype(computed_in or dtype)
        node = self.case.node()
        if self.case.op == "BitCast":
            del node.attribute[:]
            target = helper.np_dtype_to_tensor_dtype(np.dtype(computed_in or dtype))
            node.attribute.append(helper.make_attribute("to", target))
        return run(self.case.model_of(node, self.opset, inputs, constants), inputs)
