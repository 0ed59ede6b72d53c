"""Makes up arrays of the shapes that --shape gives."""

from collections.abc import Sequence

import numpy as np

from benday._arrays import Arrays
from benday._checks import Error
from benday._cli.models import Value, describe_type
from benday._cli.output import listed

Shapes = Sequence[tuple[str, tuple[int, ...]]]

# For a dynamic axis, other than the first, that nobody has sized.
_ASSUMED_SIZE = 128

# The axes of a decoder's cache, and of its mask.
_PAST = "past_sequence_length"
_PAST_AND_NEW = (f"{_PAST} + sequence_length", f"{_PAST} + 1", "total_sequence_length")


def zeros_for(inputs: Sequence[Value], shapes: Shapes, parts: int = 1) -> Arrays:
    """Sizing one input sizes the axes of the same names in the others.

    A first axis that is fixed or not given is that of one of the batch's `parts`.
    """
    declared = {value.name: value for value in inputs}
    axes = {axis for value in inputs for axis in value.shape or () if isinstance(axis, str)} - {""}
    sizes: dict[int | str, int] = {}
    for name, shape in shapes:
        if name in declared:
            _check_shape(declared[name], shape)
            sizes.update(zip(declared[name].shape or (), shape, strict=False))
        elif name in axes and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            raise Error(
                f"--shape takes the shape of an input ({listed(list(declared))}) or one size "
                f"for a dynamic axis ({listed(sorted(axes)) or 'there is none'}), "
                f"and {name}={','.join(map(str, shape))} is neither"
            )

    def size_of(index: int, axis: int | str) -> int:
        assumed = _ASSUMED_SIZE if index else parts
        if axis == _PAST:
            assumed = 0
        elif axis in _PAST_AND_NEW:
            assumed = size_of(index, _PAST) + size_of(index, "sequence_length")
        return axis if isinstance(axis, int) else sizes.get(axis, assumed) if axis else assumed

    given = {name: shape for name, shape in shapes if name in declared}
    arrays = {}
    for value in inputs:
        whole = list(given.get(value.name) or (size_of(*a) for a in enumerate(value.shape or ())))
        if value.name == "use_cache_branch":
            arrays[value.name] = np.array([sizes.get(_PAST, 0) > 0])
            continue
        if value.fixed_size(0) is not None:
            whole[0] *= parts
        dtype = "float32" if value.dtype in ("", "bfloat16") else value.dtype
        arrays[value.name] = np.zeros(whole, "str" if dtype == "string" else dtype)
    return arrays


def examples_for(inputs: Sequence[Value], shapes: Shapes, parts: int) -> Arrays:
    """Values that most models can run on: 0 is a valid index, and no row is masked out."""
    arrays = zeros_for(inputs, shapes, parts)
    generator = np.random.default_rng(0)
    for name, array in arrays.items():
        if "mask" in name.lower():
            array[...] = 1
        elif array.dtype.kind == "f":  # One row will do, and a large batch is slow to draw.
            array[...] = generator.uniform(0.1, 0.9, array.shape[1:])
    return arrays


def _check_shape(value: Value, shape: tuple[int, ...]) -> None:
    if value.shape is not None and (
        len(shape) != len(value.shape)
        or any(value.fixed_size(axis) not in (None, size) for axis, size in enumerate(shape))
    ):
        raise Error(
            f"--shape gives '{value.name}' the shape {describe_type('', shape)}, "
            f"but the model expects {describe_type(value.dtype, value.shape)}"
        )
