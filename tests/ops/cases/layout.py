"""Ops that move elements, to fixed places or to those that data gives."""

import numpy as np
from nodes import Fixed, X, case, floats, ints, scalar
from onnx import TensorProto, helper

HUGE = 2**63 - 1


def reshaping():
    yield case("Identity", X(2, 3))
    yield case("Optional", X(2, 3), after="y0 = OptionalGetElement(r)")
    nothing = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    yield case("Optional", type=nothing, after="y0 = OptionalHasElement(r)")
    yield case("OptionalGetElement", X(2, 3), expect=lambda x: x)
    yield case("OptionalHasElement", X(2, 3), expect=lambda x: np.array(True))
    yield case("Reshape", X(2, 3, 4), ints(0, -1, 2))
    yield case("Reshape", X(1, 1), ints())
    yield case("Reshape", np.zeros((2, 0), np.float32), ints(0, 5), allowzero=1)
    for axis in (1, 0, 3):
        yield case("Flatten", X(2, 3, 4), axis=axis)
    yield case("Flatten", X(2, 3, 4), axis=-1, since=11)
    yield case("Squeeze", X(1, 3, 1), ints(-1))
    yield case("Squeeze", X(1, 3, 1))
    yield case("Squeeze", X(1, 3, 1), axes=[0])
    yield case("Unsqueeze", X(2, 3), ints(-1, 0))
    yield case("Unsqueeze", X(2, 3), axes=[3, 1])
    yield case("Transpose", X(2, 3, 4))
    yield case("Transpose", X(2, 3, 4), perm=[1, 2, 0])
    yield case("Expand", X(3, 1), ints(2, 1, 4))
    yield case("Expand", X(2, 3), ints(1))
    yield case("Tile", X(2, 3), ints(2, 3))
    yield case("DepthToSpace", X(1, 8, 2, 1), blocksize=2)
    yield case("DepthToSpace", X(1, 8, 2, 1), blocksize=2, mode="CRD")
    yield case("SpaceToDepth", X(1, 2, 2, 4), blocksize=2)


def cutting():
    yield case("Concat", X(2, 1), X(2, 3), X(2, 0), axis=1)
    yield case("Concat", X(1, 3), X(2, 3), axis=-2, since=11)
    yield case("Split", X(2, 5), ints(2, 0, 3), outputs=3, axis=-1)
    yield case("Split", X(4, 2), outputs=2, until=17)
    yield case("Split", X(2, 5), outputs=2, axis=1, split=[1, 4])
    yield case("Split", X(7, 2), outputs=3, num_outputs=3)
    yield case("Slice", X(4, 5), ints(1, -3), ints(3, HUGE))
    yield case("Slice", X(4, 5), ints(HUGE, 0), ints(-HUGE, 5), ints(-1, 0), ints(-2, 3))
    yield case("Slice", X(4, 5), ints(-2), ints(0), ints(1), ints(-1))
    yield case("Slice", X(4, 5), starts=[1], ends=[99], axes=[1])
    yield case("Slice", X(4, 5), starts=[0, 1], ends=[-1, 3])
    for mode in ("constant", "reflect", "edge"):
        yield case("Pad", X(3, 4), ints(1, 2, 0, 3), mode=mode)
        yield case("Pad", X(3, 4), pads=[1, 2, 0, 3], mode=mode)
        yield case("Pad", X(3, 5), ints(-1, 2, 1, -1), mode=mode)
    yield case("Pad", X(3, 4), ints(1, 2, 2, 3), mode="wrap", since=19)
    yield case("Pad", X(3, 4), ints(1, -1, 0, 2), X())
    yield case("Pad", X(3, 4), pads=[1, 0, 0, 2], value=1.5)
    yield case("Pad", X(2, 3, 2), ints(1, 2), None, ints(-2))
    yield case("CenterCropPad", X(5, 2), ints(2, 5))
    yield case("CenterCropPad", X(2, 6), ints(3), axes=[-1])
    yield case("Trilu", X(2, 3, 4))
    yield case("Trilu", X(3, 4), np.array(-1), upper=0)


def indexing():
    yield case("Gather", X(4, 3), [[0, 3], [3, 1]])
    yield case("Gather", X(2, 4, 3), np.int32(-1), axis=1)
    yield case("GatherElements", X(3, 4), [[0, 2, -1], [0, 0, 1]])
    yield case("GatherElements", X(3, 4), [[3, 3], [0, -2]], axis=-1)
    yield case("GatherND", X(2, 3, 2), [[1, -1], [0, 0], [1, 2]])
    yield case("GatherND", X(2, 3, 2), [[[1], [1]], [[0], [2]]], batch_dims=1)
    yield case("Scatter", X(3, 4), [[3, 1], [0, 2]], X(2, 2), axis=1, until=10)
    yield case("ScatterElements", X(3, 4), [[0, 2, -1], [1, 0, 1]], X(2, 3))
    yield case("ScatterND", X(3, 2, 2), [[1, -1], [0, 0]], X(2, 2))
    for reduction, since in {"add": 16, "mul": 16, "max": 18, "min": 18}.items():
        how = {"reduction": reduction, "since": since}
        yield case("ScatterElements", X(2, 4), [[1, 1, 3], [0, 2, 0]], X(2, 3), axis=1, **how)
        yield case("ScatterND", X(3, 2), [[1], [2], [1]], X(3, 2), **how)
    yield case("TensorScatter", X(2, 4, 2), X(2, 2, 2), [0, 2])
    yield case("TensorScatter", X(2, 2, 4), X(2, 2, 2), [3, 6], axis=2, mode="circular")
    yield case("TensorScatter", X(2, 4, 2), X(2, 3, 2))
    yield case("ReverseSequence", X(4, 3, 2), [4, 1, 3])
    yield case("ReverseSequence", X(2, 4), [2, 4], batch_axis=0, time_axis=1)
    yield case("TopK", X(3, 5), ints(2), outputs=2)
    yield case("TopK", X(4, 3), ints(3), outputs=2, axis=0, largest=0, sorted=1)
    yield case("TopK", X(4, 3), outputs=2, k=2, axis=0)
    yield case("TopK", np.float32([2, 1, 2, 1, 2]), ints(4), outputs=2)
    yield case("Compress", X(3, 2), Fixed(np.array([False, True, True])), axis=0)
    yield case("Compress", X(3, 2), Fixed(np.array([True, False, False, True])))
    yield case("NonZero", Fixed(np.float32([[0, 2], [1, 1]])))
    yield case("NonZero", scalar([0, 0]))
    yield case("NonZero", np.float32([[0, 2, 0], [1, 0, 1]]))
    yield case("Compress", X(3, 2), [True, False, True], axis=0)
    yield case("Unique", X(5), outputs=4)
    yield case("Unique", [[2, 1, 2, 0], [3, 1, 3, 0]], outputs=4, axis=-1, sorted=0)
    boxes = np.float32([[[0, 0, 2, 2], [0.1, 0, 2, 2.1], [3, 3, 1, 1.5], [9, 9, 10, 10]]])
    scores = np.float32([[[0.9, 0.8, 0.7, 0.1], [0.2, 0.6, 0.3, 0.5]]])
    for centred in (0, 1):
        limits = ints(3), floats(0.5), floats(0.15)
        yield case("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


CASES = [*reshaping(), *cutting(), *indexing()]
