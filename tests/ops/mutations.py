"""Ways to damage a valid node."""

import numpy as np
from onnx import AttributeProto

EXTREMES = [0, -1, 7, 2**63 - 1, -(2**63)]


def damaged_arrays(array, is_constant):
    yield array[None]
    yield np.full((), "" if array.dtype == object else 0, array.dtype)
    numbers = np.zeros(array.shape) if array.dtype == object else array
    yield numbers.astype(np.int32 if array.dtype.kind == "f" else np.float32)
    if array.ndim > 0:
        yield array[:0]
        yield array[..., :0]
        yield np.concatenate([array, array], axis=-1)
    if array.dtype == np.int64:
        yield from (np.full_like(array, value) for value in EXTREMES)
    elif is_constant and array.dtype.kind == "f":
        yield from (np.full_like(array, value) for value in (0, -1, np.inf, np.nan))


def damaged_values(attribute):
    """Pairs of a field of the attribute and a value for it."""
    if attribute.type == AttributeProto.INT:
        yield from (("i", value) for value in EXTREMES)
    elif attribute.type == AttributeProto.FLOAT:
        yield from (("f", value) for value in (0, -1, np.inf, np.nan))
    elif attribute.type == AttributeProto.STRING:
        yield from (("s", value) for value in (b"", b"...,\xff->"))
    for field in ("ints", "floats", "strings"):
        if values := list(getattr(attribute, field)):
            yield from ((field, values[1:]), (field, values * 2))
            if field != "strings":
                yield from ((field, [value] * len(values)) for value in EXTREMES)


def damaged_nodes(case):
    for i in range(len(case.inputs)):
        node = case.node()
        node.input[i] = ""
        yield node
    for i, attribute in enumerate(case.node().attribute):
        node = case.node()
        del node.attribute[i]
        yield node
        for field, value in damaged_values(attribute):
            node = case.node()
            node.attribute[i].ClearField(field)
            node.attribute[i].MergeFrom(AttributeProto(**{field: value}))
            yield node


def damaged_models(case):
    """Models with one fault each, and their inputs. Some faults leave a valid model."""
    opset = case.opsets[-1]
    inputs, constants = case.arrays()
    for node in damaged_nodes(case):
        yield case.model_of(node, opset, inputs, constants), inputs
    for name, array in inputs.items():
        for damaged in damaged_arrays(array, is_constant=False):
            given = inputs | {name: np.asarray(damaged)}
            yield case.model_of(case.node(), opset, given, constants), given
    for name, array in constants.items():
        for damaged in damaged_arrays(array, is_constant=True):
            stored = constants | {name: np.asarray(damaged)}
            yield case.model_of(case.node(), opset, inputs, stored), inputs
