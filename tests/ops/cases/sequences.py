"""Sequences, which are made and consumed inside the model."""

from nodes import X, case, ints, scalar
from onnx import TensorProto, parser

JOINED = "y0 = ConcatFromSequence<axis = 0>(r)"
STACKED = "y0 = ConcatFromSequence<axis = 0, new_axis = 1>(r)"


def on_sequence(op, *others, **options):
    """The first input is a sequence of three matrices."""
    names = ", ".join(f"x{1 + len(others) + i}" for i in range(3))
    before = f"s = SequenceConstruct({names})"
    return case(op, "s", *others, captured=(X(2, 3),) * 3, before=before, **options)


KEEP = parser.parse_graph("g (float[2, 3] a) => (float[2, 3] b) { b = Identity(a) }")
SCALE = parser.parse_graph("g (float[2, 3] a, float[3] w) => (float[2, 3] b) { b = Mul(a, w) }")
APPEND = parser.parse_graph("""g (int64 i, bool go, seq(float[N]) s) => (bool on, seq(float[N]) t) {
    on = Identity(go)
    last = SequenceAt(s, i)
    next = Mul(last, x3)
    t = SequenceInsert(s, next)
}""")

CASES = [
    case("SequenceConstruct", X(2, 3), X(1, 3), after=JOINED),
    case("SequenceEmpty", dtype=TensorProto.INT64, after="y0 = SequenceLength(r)"),
    case("SplitToSequence", X(5, 2), scalar(2), after="y0 = SequenceAt(r, x1)"),
    case("SplitToSequence", X(2, 4), ints(2, 2), axis=-1, after=JOINED),
    case("SplitToSequence", X(2, 3), axis=1, keepdims=0, after=STACKED),
    on_sequence("ConcatFromSequence", axis=-1),
    on_sequence("ConcatFromSequence", axis=-1, new_axis=1),
    on_sequence("SequenceLength"),
    on_sequence("SequenceAt", scalar(-2)),
    on_sequence("SequenceErase", after=JOINED),
    on_sequence("SequenceErase", scalar(-3), after=JOINED),
    on_sequence("SequenceInsert", X(1, 3), after=JOINED),
    on_sequence("SequenceInsert", X(1, 3), scalar(-1), after=JOINED),
    on_sequence("SequenceMap", body=KEEP, after=JOINED),
    on_sequence("SequenceMap", X(3), body=SCALE, after=JOINED),
    case(
        "Loop",
        *(scalar(3), scalar(True, bool), "start"),
        captured=(X(2),),
        before="start = SequenceConstruct(x3)",
        after=STACKED,
        body=APPEND,
        since=13,
    ),
]
