"""Weights of a few bits give ONNX Runtime's outputs, and stay as small as their file has them."""

import ml_dtypes
import numpy as np
import pytest
from files import (
    assert_close,
    assert_gradients,
    assert_runs,
    build,
    codes,
    exported,
    normal,
    oracle,
    stored_in,
    trainer_of,
    typed,
)

import benday

NORM = "n = LayerNormalization(x, gain, shift)"


def around(product, depth, stored, rows=(3, 7)):
    inputs = normal(x=(*rows, depth))
    return build(
        f"{NORM} {product}", inputs, normal(gain=(depth,), shift=(depth,)) | stored
    ), inputs


def blocks_of(depth, width, bits, block, zeros):
    count = -(-depth // block)
    stored = codes("u1", 0, 256, w=(width, count, block * bits // 8))
    stored["s"] = np.abs(normal(2.0**-bits, s=(width * count,))["s"])
    if zeros == "packed":
        stored |= codes("u1", 0, 256, z=(width * -(-count * bits // 8),))
    elif zeros == "floats":
        stored |= normal(3, z=(width * count,))
    sizes = f"K={depth}, N={width}, bits={bits}, block_size={block}"
    return f"y = ms.MatMulNBits<{sizes}>(n, w, s{', z' if zeros else ''})", stored


@pytest.mark.parametrize(
    ("depth", "width", "bits", "block", "zeros"),
    [
        (40, 5, 4, 16, "packed"),
        (96, 70, 4, 32, "floats"),
        (1100, 300, 4, 128, None),
        (80, 33, 2, 16, "packed"),
        (64, 1, 2, 32, None),
        (100, 17, 8, 32, "packed"),
    ],
)
def test_blocks_of_bits(depth, width, bits, block, zeros):
    product, stored = blocks_of(depth, width, bits, block, zeros)
    model, inputs = around(product, depth, stored)
    assert_runs(model, inputs)
    assert_gradients(model, inputs, "gain shift")


def test_blocks_whose_columns_lie_anywhere():
    product, stored = blocks_of(64, 9, 4, 16, "packed")
    stored["groups"] = np.random.default_rng(0).permutation(np.arange(64, dtype="i4") // 16)
    product = product.replace("z)", "z, groups)")
    model, inputs = around(product, 64, stored)
    # With groups, ONNX Runtime 1.26 ignores zero points of bytes, but not the same ones as floats.
    zeros = np.float32(np.stack([stored["z"] & 15, stored["z"] >> 4], -1).ravel())
    twin, _ = around(product, 64, stored | {"z": zeros})
    assert_runs(twin, inputs)
    assert_close(benday.Runner(model).run(inputs)["y"], oracle(twin, inputs)["y"])


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("depth", [64, 41])
def test_four_bit_floats(kind, depth):
    size = depth * 35
    stored = codes("u1", 0, 256, w=(-(-size // 2),)) | normal(s=(-(-size // 32),))
    product = f"y = ms.MatMulBnb4<K={depth}, N=35, block_size=32, quant_type={kind}>(n, w, s)"
    model, inputs = around(product, depth, stored)
    assert_runs(model, inputs)
    assert_gradients(model, inputs, "gain shift")


@pytest.mark.parametrize(
    ("dtype", "axis", "block"),
    [(ml_dtypes.int4, 0, 16), (ml_dtypes.uint4, 1, 8), ("i1", 1, 0), ("u1", 0, 0), ("i1", 1, 32)],
)
def test_dequantized_matrix(dtype, axis, block):
    shape = [90, 77]
    each = (
        [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    stored = codes(dtype, 0, 16, w=shape, z=each) | normal(0.05, s=each)
    product = f"m = DequantizeLinear<axis={axis}, block_size={block}>(w, s, z) y = MatMul(n, m)"
    model, inputs = around(product, 90, stored)
    assert_runs(model, inputs)
    assert_gradients(model, inputs, "gain shift")


@pytest.mark.parametrize(
    ("dtype", "width", "zeros"),
    [
        ("u1", 32, 2),
        ("u1", 24, 0),
        (ml_dtypes.int4, 48, 3),
        (ml_dtypes.uint4, 64, 4),
        (ml_dtypes.int4, 33, 0),
    ],
)
def test_packed_table(dtype, width, zeros):
    high, columns = (256, 2 * width) if dtype == "u1" else (16, width)
    stored = codes(dtype, 0, high, w=(400, width)) | normal(s=(400, -(-columns // 16)))
    stored |= codes(dtype, 0, high, z=(400, zeros)) if zeros else {}
    inputs = typed("i8", ids=[[0, 399, 7], [7, 120, 3]])
    nodes = f"y = ms.GatherBlockQuantized<block_size=16>(w, ids, s{', z' if zeros else ''})"
    assert_runs(build(nodes, inputs, stored), inputs)


def test_zero_points_that_end_within_a_byte_are_refused():
    stored = codes("u1", 0, 256, w=(4, 24), z=(4, 2)) | normal(s=(4, 3))
    inputs = typed("i8", ids=[1])
    model = build("y = ms.GatherBlockQuantized<block_size=16>(w, ids, s, z)", inputs, stored)
    with pytest.raises(benday.Error, match="whole bytes"):
        benday.Runner(model).run(inputs)


@pytest.mark.parametrize("form", ["bytes", "int4"])
def test_nothing_is_kept_wide_and_the_export_has_the_same_bytes(form, tmp_path):
    nodes, stored = ["h0 = Gather(rows, ids)"], {}
    stored |= codes(ml_dtypes.int4, 0, 16, table=(4096, 256)) | normal(0.1, steps=(4096, 8))
    nodes.insert(0, "rows = DequantizeLinear<axis=1, block_size=32>(table, steps)")
    for i in range(8):
        stored |= normal(0.01, **{f"s{i}": (256, 8), f"b{i}": (256,)})
        if form == "bytes":
            stored |= codes("u1", 0, 256, **{f"w{i}": (256, 8, 16), f"z{i}": (256, 4)})
            sizes = "K=256, N=256, block_size=32"
            nodes.append(f"h{i + 1} = ms.MatMulNBits<{sizes}>(h{i}, w{i}, s{i}, z{i}, , b{i})")
        else:
            stored |= codes(ml_dtypes.uint4, 0, 16, **{f"w{i}": (256, 256), f"z{i}": (256, 8)})
            nodes.append(f"m{i} = DequantizeLinear<axis=1, block_size=32>(w{i}, s{i}, z{i})")
            nodes.append(f"h{i + 1} = Gemm<transB=1>(h{i}, m{i}, b{i})")
    batch = typed("i8", ids=[5, 4000])
    model = build("\n".join(nodes), batch, stored, "h8")
    trainer, labelled = trainer_of(model), batch | normal(labels=(2, 256))
    for plan in (benday.Runner(model, threads=1).plan(batch), trainer.plan(labelled)):
        assert plan.weight_bytes + plan.constant_bytes == pytest.approx(model.ByteSize(), rel=0.05)
        assert plan.arena_bytes < 3 * 256 * 256 * 4

    trainer.step(labelled)
    for name, array in stored_in(exported(trainer, tmp_path)).items():
        assert (array.tobytes() == stored[name].tobytes()) != name.startswith("b"), name
