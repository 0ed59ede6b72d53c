"""If, Loop and Scan. Their bodies read the node's own inputs (x0, x1, ...) from outside."""

import numpy as np
from nodes import X, case, scalar
from onnx import parser

YES = np.array(True)


def body(text):
    return parser.parse_graph(text)


def loops():
    swap = body("""g (int64 i, bool go, float[2] a, float[2] b) => (bool on, float[2] c, float[2] d,
                                                                     float[2] seen) {
        on = Identity(go)
        c = Identity(b)
        d = Identity(a)
        seen = Identity(a)
    }""")
    yield case("Loop", scalar(3), scalar(True, bool), X(2), X(2), outputs=3, body=swap)

    # The state x3 is only passed along, and the body also reads it from outside.
    grow = body("""g (int64 i, bool go, float[3] a, float[3] w) => (bool on, float[3] b, float[3] v,
                                                                     float[3] seen) {
        on = Identity(go)
        m = Mul(a, x3)
        t = Tanh(m)
        b = Add(t, w)
        v = Identity(w)
        seen = Mul(a, b)
    }""")
    yield case("Loop", scalar(3), scalar(True, bool), X(3), X(3), outputs=3, body=grow)
    yield case("Loop", np.array(2), YES, X(3), X(3), outputs=3, body=grow)

    until_large = body("""g (int64 i, bool go, float a, float top) => (bool on, float b, float l) {
        square = Mul(a, a)
        b = Add(square, x2)
        l = Identity(top)
        on = Less(b, top)
    }""")
    for start in (YES, ~YES):
        state = X(low=0.7, high=0.9), np.float32(3)
        yield case("Loop", scalar(9), start, *state, outputs=2, body=until_large, since=11)

    append = body("""g (int64 i, bool go, float[N] a) => (bool on, float[M] b) {
        on = Identity(go)
        s = Tanh(a)
        b = Concat<axis = 0>(a, s)
    }""")
    yield case("Loop", scalar(2), scalar(True, bool), X(2), body=append)

    counted = body("""g (int64 i, bool go, float[2] a) => (bool on, float[2] b, float[2] seen) {
        last = Constant<value = int64 {2}>()
        on = Less(i, last)
        b = Mul(a, x2)
        seen = Tanh(a)
    }""")
    yield case("Loop", None, scalar(True, bool), X(2), outputs=2, body=counted, since=11)

    nested = body("""g (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Loop(i, go, a) <body = h (int64 j, bool also, float[2] c) => (bool still, float[2] d) {
            still = Identity(also)
            t = Tanh(c)
            d = Mul(t, x2)
        }>
    }""")
    yield case("Loop", scalar(4), scalar(True, bool), X(2), body=nested)

    # An If on computed data, which takes both sides as the loop goes on.
    fold = body("""g (int64 i, bool go, float a, float[3] w) => (bool on, float b, float[3] v) {
        on = Identity(go)
        zero = Constant<value = float {0}>()
        like = CastLike(zero, a)
        above = Greater(a, like)
        b, v = If(above) <
            then_branch = up () => (float p, float[3] q) {
                square = Mul(a, a)
                p = Neg(square)
                q = Mul(w, a)
            },
            else_branch = down () => (float r, float[3] s) {
                r = Exp(a)
                s = Add(w, x3)
            }>
    }""")
    yield case("Loop", scalar(4), scalar(True, bool), X(), X(3), outputs=2, body=fold, since=16)


def scans():
    delay = body("""g (float[2] s, float[2] a) => (float[2] t, float[2] b) {
        t = Identity(a)
        b = Identity(s)
    }""")
    yield case("Scan", X(2), X(3, 2), outputs=2, body=delay, num_scan_inputs=1, since=9)
    step = body("""g (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] u, float[2] v) {
        m = Mul(s, a)
        n = Add(m, b)
        t = Tanh(n)
        u = Mul(t, a)
        v = Identity(s)
    }""")
    shared = {"outputs": 3, "body": step, "num_scan_inputs": 2}
    yield case("Scan", X(2), X(3, 2), X(3, 2), since=9, **shared)
    yield case(
        "Scan",
        *(X(2), X(2, 3), X(3, 2)),
        scan_input_axes=[1, 0],
        scan_input_directions=[0, 1],
        scan_output_axes=[0, 1],
        scan_output_directions=[1, 0],
        **shared,
    )
    batched = X(2, 2), X(2, 3, 2), X(2, 3, 2)
    yield case("Scan", None, *batched, directions=[1, 0], **shared)
    yield case("Scan", [3, 2], *batched, directions=[1, 0], **shared)
    stateless = body("g (float[2] a) => (float[2] b) { b = Tanh(a) }")
    yield case("Scan", X(3, 2), body=stateless, num_scan_inputs=1, since=9)


def branches():
    def sides(first, second):
        return {"then_branch": body(first), "else_branch": body(second)}

    same = sides(
        "g () => (float[2] a) { a = Mul(x1, x2) }",
        "g () => (float[2] b) { t = Tanh(x1) b = Add(t, x1) }",
    )
    different = sides(
        "g () => (float[N] a) { a = Concat<axis = 0>(x1, x2) }",
        "g () => (float[M] b) { b = Mul(x1, x2) }",
    )
    for condition in (YES, ~YES, scalar(True, bool)):
        yield case("If", condition, captured=(X(2), X(2)), **same)
    yield case("If", YES, captured=(X(2), X(2)), since=11, **different)


CASES = [*loops(), *scans(), *branches()]
