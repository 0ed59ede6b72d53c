"""The operators of ONNX's own domains, made from its schemas."""

import functools
import numbers
from typing import Any

from benday import _native
from popart._arguments import Attribute, integer
from popart._errors import popart_exception
from popart._operator import REQUIRED, Operator, Parameter, parameter
from popart._tensor_info import to_data_type

defaultAiOnnxOpset = 10
defaultAiOnnxMlOpset = 1
defaultAiGraphcoreOpset = 1

OLDEST_OPSET = 6

_LOGICAL = {"And", "If", "Not", "Or", "Xor"}


@functools.cache
def onnx_operators(domain: str, opset: int) -> dict[str, Operator]:
    operators = {}
    for op_type, least, most, fewest, outputs, attributes in _native.op_schemas(domain, opset):
        method = ("logical_" if op_type in _LOGICAL else "") + op_type.lower()
        ordered = sorted(attributes, key=lambda each: (not each[2], each[0]))
        parameters = [_parameter(op_type, *each) for each in ordered if each[0] != "auto_pad"]
        if op_type == "Constant":
            parameters = [parameter("value", "tensor")]
            if opset >= 11:
                parameters.append(Parameter("is_value_sparse", _refuse_sparse, False))
        pads = [parameter("auto_pad", "string", None) for each in ordered if each[0] == "auto_pad"]
        operators[method] = Operator(
            method, domain, op_type, parameters + pads, (least, most), (fewest, outputs), len(pads)
        )
    return operators


def _parameter(op_type: str, name: str, kind: str, required: bool, default: Any) -> Parameter:
    if (op_type, name) == ("Cast", "to"):
        return Parameter(name, _cast_type)
    if required:
        default = REQUIRED
    elif default is None and kind.endswith("s") and not op_type.startswith("Reduce"):
        default = []
    return parameter(name, kind, default)


def _cast_type(value: Any) -> dict[str, Attribute]:
    return {
        "to": (
            "int",
            integer(value if isinstance(value, numbers.Integral) else to_data_type(value)),
        )
    }


def _refuse_sparse(value: Any) -> dict[str, Attribute]:
    if integer(value):
        raise popart_exception("Sparse constants are not supported: is_value_sparse must be False")
    return {}
