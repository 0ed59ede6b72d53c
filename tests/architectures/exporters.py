"""PyTorch's two exporters, with their default settings."""

import dataclasses
import importlib
import io
import sys
import types

import onnx
import onnx_ir
import torch


def torchscript(network, inputs, **options):
    options.setdefault("dynamic_axes", {name: [0] for name in inputs})
    file = io.BytesIO()
    torch.onnx.export(
        network,
        tuple(inputs.values()),
        file,
        dynamo=False,
        input_names=list(inputs),
        output_names=["output"],
        **options,
    )
    return onnx.load_from_string(file.getvalue())


def dynamo(network, inputs, **options):
    _bridge_onnxscript()
    options.setdefault("dynamic_shapes", ((({0: torch.export.Dim.AUTO},) * len(inputs)),))
    return torch.onnx.export(
        network,
        tuple(inputs.values()),
        dynamo=True,
        input_names=list(inputs),
        output_names=["output"],
        verbose=False,
        **options,
    ).model_proto


def _bridge_onnxscript():
    """The pinned PyTorch expects two things of a newer onnxscript than the pinned one."""
    if hasattr(onnx_ir, "schemas"):
        return
    apis = "onnxscript._framework_apis.torch_2_{}"
    sys.modules[apis.format(11)] = importlib.import_module(apis.format(9))

    # Signatures have since moved to onnx_ir, and gained their op's version.
    old = importlib.import_module("onnxscript.ir._schemas")
    version = ("since_version", int, dataclasses.field(default=1))
    signature = dataclasses.make_dataclass("OpSignature", [version], bases=(old.OpSignature,))
    read_schema = signature.from_op_schema

    def from_op_schema(schema):
        result = read_schema(schema)
        result.since_version = schema.since_version
        return result

    signature.from_op_schema = staticmethod(from_op_schema)
    onnx_ir.schemas = types.ModuleType("onnx_ir.schemas")
    vars(onnx_ir.schemas).update(vars(old), OpSignature=signature)
