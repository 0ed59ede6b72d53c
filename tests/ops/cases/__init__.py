"""Uses of every op, across its attributes and opsets. All the tests of ops draw on them."""

from collections import Counter

from cases import arithmetic, control_flow, images, layout, networks, sequences, strings

_FAMILIES = arithmetic, control_flow, images, layout, networks, sequences, strings
CASES = [case for family in _FAMILIES for case in family.CASES]

_seen = Counter()
for _case in CASES:
    _case.name = f"{_case.op}.{_seen[_case.op]}"
    _seen[_case.op] += 1

# Their gradients are no derivatives. tests/published holds them against PyTorch's.
STRAIGHT_THROUGH = {
    *["ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger"],
    *["QLinearConv", "QLinearMatMul", "QuantizeLinear"],
}

# The ops without a derivative, and why. No gradient flows back through them.
NO_DERIVATIVE = {
    op: reason
    for reason, ops in {
        "discrete": """And ArgMax ArgMin BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
            Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual
            NonMaxSuppression NonZero Not OptionalHasElement Or
            RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer
            Xor""",
        "stepwise": "Ceil Floor Hardmax Round Sign",
        "constant": """BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow HannWindow
            MelWeightMatrix Range SequenceEmpty SequenceLength Shape Size""",
        "random": """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform
            RandomUniformLike""",
    }.items()
    for op in ops.split()
}
