"""Convolutions, pools, resizing and sampling."""

import numpy as np
from nodes import X, case, floats, ints

IMAGE = X(1, 2, 5, 4)
WINDOWS = [
    {"pads": [1, 0, 0, 1], "strides": [2, 1]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
    {"auto_pad": "SAME_LOWER", "strides": [1, 2]},
    {"auto_pad": "VALID", "strides": [2, 2]},
    {"dilations": [2, 1], "pads": [1, 1, 1, 0]},
]


def convolutions():
    for window in WINDOWS:
        yield case("Conv", IMAGE, X(3, 2, 2, 3), X(3), kernel_shape=[2, 3], **window)
        yield case("ConvTranspose", IMAGE, X(2, 3, 2, 3), X(3), kernel_shape=[2, 3], **window)
    yield case("Conv", X(2, 4, 5), X(6, 2, 2), group=2)
    yield case("Conv", X(2, 3, 4, 4), X(3, 1, 3, 3), X(3), group=3, pads=[1] * 4)
    yield case("Conv", X(1, 2, 3, 3, 4), X(2, 2, 2, 1, 2), strides=[1, 2, 2])
    yield case("ConvTranspose", X(2, 4, 3), X(4, 3, 2), X(6), group=2, strides=[3])
    yield case("ConvTranspose", X(1, 2, 2, 2, 2), X(2, 1, 2, 1, 2), strides=[1, 2, 2])
    yield case(
        "ConvTranspose", X(1, 1, 1), X(1, 1, 1), X(1), strides=[5], output_padding=[4], pads=[2, 0]
    )
    filters = X(2, 1, 3, 3)
    yield case("ConvTranspose", IMAGE, filters, strides=[2, 2], output_padding=[1, 0], pads=[1] * 4)
    yield case("ConvTranspose", IMAGE, filters, strides=[2, 2], output_shape=[10, 7])
    yield case("CausalConvWithState", X(2, 3, 4), X(3, 1, 3), outputs=2)
    yield case(
        "CausalConvWithState",
        X(1, 3, 2),
        X(3, 1, 4),
        X(3),
        X(1, 3, 3),
        outputs=2,
        activation="silu",
    )
    yield case("DeformConv", IMAGE, X(2, 2, 2, 2), X(1, 8, 4, 3))
    yield case(
        "DeformConv",
        *(IMAGE, X(2, 1, 2, 2), X(1, 16, 2, 4), X(2), X(1, 8, 2, 4)),
        group=2,
        offset_group=2,
        kernel_shape=[2, 2],
        dilations=[2, 1],
        strides=[2, 1],
        pads=[0, 1, 0, 0],
    )
    yield case("Col2Im", X(1, 8, 6), ints(3, 4), ints(2, 2))
    yield case("Col2Im", X(2, 2, 3), ints(5), ints(2), dilations=[2], pads=[1, 1], strides=[2])


def pools():
    for op in ("AveragePool", "LpPool", "MaxPool"):
        for window in WINDOWS:
            yield case(op, IMAGE, kernel_shape=[2, 3], **window)
        yield case(op, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
        yield case(op, X(2, 2, 5), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
        yield case(op, X(1, 1, 3, 3, 4), kernel_shape=[2, 1, 2])
        yield case(f"Global{op}", X(2, 2, 3, 2))
        yield case(f"Global{op}", X(2, 2, 3))
    padded = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2], "count_include_pad": 1}
    yield case("AveragePool", IMAGE, **padded)
    yield case("AveragePool", IMAGE, ceil_mode=1, since=19, **padded)
    for p in (1, 3):
        yield case("LpPool", IMAGE, kernel_shape=[2, 2], p=p)
        yield case("GlobalLpPool", IMAGE, p=p)
    for order in (0, 1):
        yield case("MaxPool", X(2, 2, 3, 4), outputs=2, kernel_shape=[2, 2], storage_order=order)
    places = [[[[5, 7], [13, 10]]]]
    yield case("MaxUnpool", X(1, 1, 2, 2), places, kernel_shape=[2, 2], strides=[2, 2])
    yield case(
        "MaxUnpool",
        *(X(1, 1, 2, 2), places, ints(1, 1, 4, 4)),
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1, 0, 0, 1],
    )


def resizing():
    def resize(scales=None, sizes=None, **attributes):
        unused = floats()
        return case("Resize", IMAGE, unused, scales or unused, *[sizes] * bool(sizes), **attributes)

    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode in ("linear", "nearest", "cubic"):
        for transform in transforms:
            yield resize(
                sizes=ints(1, 2, 3, 7), mode=mode, coordinate_transformation_mode=transform
            )
        yield resize(floats(1, 1, 1.5, 0.6), mode=mode)
        symmetric = {"coordinate_transformation_mode": "half_pixel_symmetric", "since": 19}
        yield resize(floats(1, 1, 1.5, 0.6), mode=mode, **symmetric)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        asymmetric = {"coordinate_transformation_mode": "asymmetric"}
        yield resize(floats(1, 1, 2, 4), nearest_mode=rounding, **asymmetric)
    yield resize(
        floats(1, 1, 2, 2), coordinate_transformation_mode="tf_half_pixel_for_nn", until=12
    )
    yield resize(floats(1, 1, 2, 2), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    for mode in ("linear", "cubic"):
        yield resize(sizes=ints(1, 2, 2, 3), mode=mode, antialias=1)
    for policy in ("not_larger", "not_smaller"):
        yield resize(sizes=ints(8, 10), axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)
    yield case(
        "Resize",
        *(IMAGE, floats(0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8), floats(), ints(1, 2, 4, 3)),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )
    for mode in ("nearest", "linear"):
        yield case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), mode=mode, until=10)
        yield case("Upsample", IMAGE, floats(1, 1, 2, 1.5), mode=mode, until=9)
        yield case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    yield case(
        "Upsample",
        IMAGE,
        height_scale=2.0,
        width_scale=3.0,
        expect=lambda x: x.repeat(2, axis=2).repeat(3, axis=3),
    )


def sampling():
    for padding in ("zeros", "border", "reflection"):
        for corners in (0, 1):
            grid, how = X(1, 3, 2, 2, low=-1.6, high=1.6), {"align_corners": corners}
            for mode in ("linear", "nearest", "cubic"):
                yield case(
                    "GridSample", IMAGE, grid, mode=mode, padding_mode=padding, since=20, **how
                )
    for mode in ("bilinear", "bicubic"):
        yield case("GridSample", IMAGE, X(1, 3, 2, 2, low=-1, high=1), mode=mode, until=19)
    yield case("GridSample", X(2, 1, 2, 3, 2), X(2, 2, 1, 2, 3, low=-1, high=1), since=20)
    yield case("AffineGrid", X(2, 2, 3), ints(2, 1, 3, 4))
    yield case("AffineGrid", X(1, 3, 4), ints(1, 1, 2, 3, 2), align_corners=1)
    images = X(2, 2, 5, 6)
    boxes = np.float32([[0.3, 0.6, 4.4, 3.9], [1.2, 0.1, 1.7, 4.8], [-1, 2, 5.6, 6.3]])
    regions = images, boxes, [1, 0, 1]
    bins = {"output_height": 2, "output_width": 3}
    for mode in ("avg", "max"):
        for ratio in (2, 0):
            yield case("RoiAlign", *regions, mode=mode, sampling_ratio=ratio, **bins)
    legacy = {"coordinate_transformation_mode": "output_half_pixel"}
    yield case("RoiAlign", *regions, spatial_scale=0.5, sampling_ratio=1, **legacy, **bins)
    yield case("RoiAlign", images, X(2, 4, low=0, high=4), [0, 1], sampling_ratio=2, **bins)
    rois = np.float32([[1, 0, 0, 8, 6], [0, 2, 3, 11, 9]])
    yield case("MaxRoiPool", images, rois, pooled_shape=[2, 3], spatial_scale=0.5)


CASES = [*convolutions(), *pools(), *resizing(), *sampling()]
