"""A small file cannot take much memory or time. docs/limits.md states the limits."""

import numpy as np
import pytest
from capped import X, capped, model, outcome
from onnx import GraphProto, ModelProto, helper

import benday

TRUE = "bool c = {1}"


def function(name, body, attributes=""):
    return f'<domain: "f", opset_import: ["": 21, "f": 1]> {name}{attributes} (a) => (b) {{{body}}}'


def tower(height, body, base="b = Neg(a)", attributes="", call="y = f.F0(x)"):
    """Each function has `body`, in which NEXT is the one below it."""
    bodies = [body.replace("NEXT", f"f.F{i + 1}") for i in range(height)] + [base]
    return model(call, "", "".join(function(f"F{i}", b, attributes) for i, b in enumerate(bodies)))


def field(number, content):
    """Protobuf's own writer refuses deep nesting."""
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def nested_ifs(depth):
    leaf = model("y = Neg(x)").graph
    leaf.ClearField("input")
    node = helper.make_node("If", ["c"], ["y"], else_branch=leaf).SerializeToString()
    attribute = helper.make_attribute("then_branch", GraphProto(output=leaf.output))
    source = model("y = Neg(x)", TRUE)
    source.graph.ClearField("node")
    inner = GraphProto(node=leaf.node).SerializeToString()
    for _ in range(depth):
        inner = field(1, node + field(5, attribute.SerializeToString() + field(6, inner)))
    return source.SerializeToString() + field(ModelProto.GRAPH_FIELD_NUMBER, inner)


def test_nested_subgraphs():
    assert outcome(nested_ifs(24)) == [-1, -2]
    for depth in (25, 40, 5000):
        assert "subgraphs are nested more than 24 deep" in outcome(nested_ifs(depth))


def branch(then):
    return f"""c = Constant<value = bool {{1}}>()
        b = If<then_branch {then}, else_branch = e () => (r) {{ r = Neg(a) }}>(c)"""


TWICE = "t = NEXT(a) b = NEXT(t)"
GRAPH_TWICE = """b = NEXT<g = h () => (r) {
    r = If<then_branch: graph = @g, else_branch: graph = @g>(a) }>(a)"""
FUNCTIONS = {
    "recursive": (lambda: tower(0, "", "b = f.F0(a)"), "'F0' is recursive"),
    "mutually recursive": (lambda: tower(3, "b = NEXT(a)", "b = f.F1(a)"), "'F1' is recursive"),
    "recursive in a branch": (
        lambda: tower(0, "", branch("= t () => (r) { r = f.F0(a) }")),
        "'F0' is recursive",
    ),
    "recursive in a default": (
        lambda: tower(0, "", branch(": graph = @g"), "<g: graph = t () => (r) { r = f.F0(a) }>"),
        "'F0' is recursive",
    ),
    "defined twice": (
        lambda: model("y = f.F(x)", "", function("F", "b = Neg(a)") + function("F", "b = Abs(a)")),
        "'F' is defined twice",
    ),
    "deep": (lambda: tower(5000, "b = NEXT(a)"), "functions are nested more than 100 deep"),
    "deep in branches": (
        lambda: tower(30, branch("= t () => (r) { r = NEXT(a) }")),
        "subgraphs are nested more than 24 deep",
    ),
    "doubling": (lambda: tower(60, TWICE), "more than the limit of"),
    "doubling a tensor": (
        lambda: tower(15, TWICE, f"b = Constant<value = float[50000] {{{'1,' * 49999} 1}}>()"),
        "functions expand to more than the limit of 1.0 GB",
    ),
    "doubling a name": (
        lambda: tower(
            15,
            "t = NEXT(a) b = NEXT(a)",
            call="N = Neg(x) y = f.F0(N)".replace("N ", "n" * 10**6 + " ").replace(
                "(N)", f"({'n' * 10**6})"
            ),
        ),
        "functions expand to more than the limit of 1.0 GB",
    ),
    "doubling an attribute": (
        lambda: tower(
            22,
            GRAPH_TWICE,
            branch(": graph = @g"),
            "<g>",
            "y = f.F0<g = h () => (r) { r = Neg(x) }>(x)",
        ),
        "more than the limit of",
    ),
}


@pytest.mark.parametrize("fault", FUNCTIONS)
def test_functions(fault):
    make, cause = FUNCTIONS[fault]
    assert cause in outcome(make())


def test_functions_within_the_limits():
    assert outcome(tower(99, "b = NEXT(a)")) == [-1, -2]
    assert outcome(tower(12, TWICE)) == [1, 2]


def test_many_nodes_or_attributes():
    source = model("y = Neg(x)")
    crowded = source.SerializeToString() + field(7, field(1, b"") * 1_000_000)
    assert "more than the limit of 1000000 nodes" in outcome(crowded)
    source.graph.node[0].attribute.extend(helper.make_attribute(f"__{i}", 0) for i in range(257))
    assert "more than the limit of 256 attributes" in outcome(source)


def test_a_long_chain_needs_no_deep_stack():
    steps = " ".join(f"t{i + 1} = Sin(t{i})" for i in reversed(range(50_000)))
    expected = np.float64(X["x"])
    for _ in range(50_000):
        expected = np.sin(expected)
    assert outcome(model(f"y = Abs(t50000) {steps} t0 = Abs(x)")) == pytest.approx(expected, 1e-2)


def loops(depth, trips, innermost, given="x"):
    if depth == 0:
        return f"v0 = {innermost}"
    inner = loops(depth - 1, trips, innermost, f"s{depth}")
    return f"""v{depth} = Loop<body = b (i{depth}, c{depth}, s{depth}) => (c{depth}, v{depth - 1})
        {{ {inner} }}>({trips}, , {given})"""


def test_nested_loops_that_must_be_unrolled():
    body = f"q = SequenceConstruct(x) {loops(3, 'n', 'Identity(s1)', 'q')} y = SequenceAt(v3, z)"
    message = outcome(model(body, "int64 n = {4000}, int64 z = {0}"))
    assert "expands to more than the limit of 2000000 nodes" in message


def test_nested_loops_that_each_try_their_body_twice():
    message = outcome(
        model(f"{loops(23, 'n', 'Concat<axis = 0>(s1, x)')} y = Neg(v23)", "int64 n = {2}")
    )
    assert "expands to more than the limit of 2000000 nodes" in message


AS_SHAPE = "m = ReduceMax(t) k = Cast<to = 7>(m) l = Reshape(k, one) y = Expand(x, l)"
ONE = "int64[1] one = {1}"
COMPUTED = {
    "a large tensor": (
        f"t = ConstantOfShape(s) {AS_SHAPE}",
        "int64[1] s = {4000000000}",
        "500.0 MB",
    ),
    "many tensors": (
        "u0 = ConstantOfShape(s) "
        + " ".join(f"u{i + 1} = Neg(u{i})" for i in range(999))
        + f" t = Neg(u999) {AS_SHAPE}",
        "int64[1] s = {10000000}",
        "500.0 MB",
    ),
    "a product": (
        f"u = ConstantOfShape(s) t = MatMul(u, u) {AS_SHAPE}",
        "int64[2] s = {4000, 4000}",
        "limit of work",
    ),
    "a convolution": (
        f"u = ConstantOfShape(s) t = Conv<pads = [999, 999, 999, 999]>(u, u) {AS_SHAPE}",
        "int64[4] s = {1, 1, 1000, 1000}",
        "limit of work",
    ),
    "loops": (
        f"{loops(2, 'n', 'Add(s1, n)', 'n')} t = Neg(v2) {AS_SHAPE}",
        "int64 n = {60000000}",
        "limit of work",
    ),
    "a long shape": (
        "t = ConstantOfShape<value = int64[1] {1}>(s) y = Reshape(x, t)",
        "int64[1] s = {10000000}",
        "cannot reshape",
    ),
    "tables": (
        " ".join(f'r{i} = Resize<mode = "cubic">(x, , , s)' for i in range(50))
        + f" y = Sum({', '.join(f'r{i}' for i in range(50))})",
        "int64[1] s = {1000000}",
        "500.0 MB",
    ),
    "a table": (
        'y = Resize<mode = "cubic">(x, , , s)',
        "int64[1] s = {60000000}",
        "over the limit",
    ),
    "divisors": (
        "a = Reshape(x, s) y = AveragePool<kernel_shape = [1], pads = [0, 60000000]>(a)",
        "int64[3] s = {1, 1, 2}",
        "from 1 to 16777216",
    ),
    "a growing shape": (
        "a = Tile(x, s) b = Tile(a, s) y = Tile(b, s)",
        "int64[1] s = {4000000}",
        "too large",
    ),
}


@pytest.mark.parametrize("what", COMPUTED)
def test_computing_at_compile_time(what):
    body, initializers, cause = COMPUTED[what]
    message = outcome(model(body, f"{initializers}, {ONE}"))
    assert cause in message
    assert len(message) < 1000


def test_folding_leaves_the_rest_of_a_long_chain_to_the_run():
    steps = " ".join(f"t{i + 1} = Add(t{i}, one)" for i in range(6000))
    body = f"t0 = Range(zero, n, one) {steps} t = ReduceMax(t6000) y = CastLike(t, x)"
    assert outcome(model(body, "int64 zero = {0}, int64 n = {65536}, int64 one = {1}")) == [71535]


def test_a_huge_filter_is_planned_in_little_memory():
    body = """a = Expand(x, s)
        y = AveragePool<kernel_shape = [3, 60000000], auto_pad = "SAME_UPPER">(a)"""
    source = model(body, "int64[4] s = {1, 2, 5, 2}")
    assert capped(lambda: benday.Runner(source, threads=1).plan(X).peak_bytes) > 1e9


HUGE = {
    "output": "y = Expand(x, s)",
    "constant": "y = ConstantOfShape(s)",
    "arena": "a = Expand(x, s) b = Softmax<axis = 0>(a) y = ReduceMax(b)",
    "windows": """a = Expand(x, image) b = MaxPool<kernel_shape = [2, 1]>(a) y = ReduceMax(b)""",
}
SIZES = "int64[2] s = {1000000000000, 2}, int64[4] image = {1, 10000, 60000000, 2}"


@pytest.mark.parametrize("what", HUGE)
def test_a_run_that_is_larger_than_the_machine(what):
    message = outcome(model(HUGE[what], SIZES))
    assert " TB of memory" in message
    assert "memory_budget" in message


def test_such_a_step_can_be_planned_and_changes_nothing():
    source = model(
        "a = Mul(x, w) b = Expand(a, s) c = Softmax<axis = 0>(b) y = ReduceMax(c)",
        "float[2] w = {3, 4}, int64[2] s = {500000000, 2}",
    )

    def attempt():
        optimizer = benday.optim.SGD(lr=1)
        trainer = benday.Trainer(source, loss="y", optimizer=optimizer, train=["w"], threads=1)
        with pytest.raises(benday.Error, match=r"need \S+ GB of memory.*memory_budget"):
            trainer.step(X)
        return trainer.plan(X).peak_bytes, trainer.parameters()["w"].tolist()

    peak_bytes, weights = capped(attempt)
    assert peak_bytes >= 4e9
    assert weights == [3, 4]
