"""Normalisations, losses, attention and recurrent layers."""

import numpy as np
from nodes import EVALUATOR, X, case, make_model, onnxruntime_session, positive
from onnx import helper


def batch_norm(axes, training, momentum=0.9):
    """ONNX's formula, for the opsets and forms that ONNX Runtime lacks."""

    def expect(x, scale, bias, running_mean, running_variance):
        mean, variance = running_mean, running_variance
        if training:
            mean, variance = x.mean(axes), x.var(axes)
        each = [np.expand_dims(value, axes) for value in (mean, variance, scale, bias)]
        y = (x - each[0]) / np.sqrt(each[1] + 1e-5) * each[2] + each[3]
        if not training:
            return y
        pairs = (running_mean, mean), (running_variance, variance)
        return [y, *(old * momentum + new * (1 - momentum) for old, new in pairs), mean, variance]

    return expect


def normalizations():
    for op in ("Hardmax", "LogSoftmax", "Softmax"):
        yield case(op, X(2, 3, 2))
        yield case(op, X(2, 3, 2), axis=0)
        yield case(op, X(2, 3, 2), axis=-2, since=11)
    batch = X(3, 2, 4), X(2), X(2), np.float32([0.3, -1]), np.float32([0.6, 1.7])
    yield case("BatchNormalization", *batch, epsilon=0.1, since=7)
    yield case("BatchNormalization", X(4, 2), *batch[1:], since=7)
    yield case("BatchNormalization", *batch, outputs=3, training_mode=1, momentum=0.7)
    yield case("BatchNormalization", *batch, is_test=1, expect=batch_norm((0, 2), False))
    yield case("BatchNormalization", *batch, outputs=5, expect=batch_norm((0, 2), True))
    ramp = np.linspace(0.5, 2, 8, dtype=np.float32).reshape(2, 4)
    unshared = X(3, 2, 4), X(2, 4), X(2, 4), 1 - ramp, ramp
    yield case("BatchNormalization", *unshared, spatial=0, since=7)
    yield case("InstanceNormalization", X(2, 3, 4), X(3), X(3), epsilon=0.1)
    yield case("InstanceNormalization", X(1, 2, 3, 2), X(2), X(2))
    groups = {"num_groups": 2, "epsilon": 0.1}
    yield case("GroupNormalization", X(2, 4, 3), X(4), X(4), stash_type=1, **groups)

    def by_group(x, scale, bias):
        rows = x.reshape(2, 2, -1)
        normal = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.1)
        return (normal * scale[:, None] + bias[:, None]).reshape(x.shape)

    yield case("GroupNormalization", X(2, 4, 3), X(2), X(2), until=20, expect=by_group, **groups)
    yield case("LayerNormalization", X(2, 3, 4), X(4), X(4))
    yield case("LayerNormalization", X(2, 3, 4), X(3, 4), axis=1, epsilon=0.1, stash_type=1)
    yield case("LayerNormalization", X(2, 3, 4), X(2, 1, 4), X(1, 3, 4))
    yield case("LayerNormalization", ramp, ramp[0], outputs=3)

    def with_statistics(x, scale):
        mean = np.float64(x).mean(1, keepdims=True)
        inverse = (np.float64(x).var(1, keepdims=True) + 1e-5) ** -0.5
        return [np.float32((x - mean) * inverse * scale), mean, inverse]

    yield case(
        "LayerNormalization", X(3, 4), X(4), outputs=3, stash_type=11, expect=with_statistics
    )
    yield case("RMSNormalization", X(2, 3, 4), X(4))
    yield case("RMSNormalization", X(2, 3, 4), X(3, 4), axis=1, epsilon=0.1, stash_type=1)
    yield case("LpNormalization", X(3, 4))
    yield case("LpNormalization", X(3, 4), axis=0, p=1)
    yield case("LRN", X(1, 5, 2, 2), size=3)
    yield case("LRN", X(2, 4, 1, 2), size=5, alpha=0.5, beta=0.6, bias=2.0)
    yield case("MeanVarianceNormalization", X(2, 2, 3, 2))
    yield case("MeanVarianceNormalization", X(2, 4, 3), axes=[1])


def losses():
    labels = [[0, 2], [1, 1], [2, 0]]
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield case(op, X(3, 4), [3, 0, 1])
        for reduction in ("none", "sum", "mean"):
            yield case(op, X(3, 3, 2), labels, positive(3), reduction=reduction, ignore_index=1)
        yield case(op, X(3, 4), [3, -100, 1], ignore_index=-100)
    yield case("SoftmaxCrossEntropyLoss", X(3, 3, 2), labels, outputs=2)


def attention():
    heads = X(2, 2, 3, 4), X(2, 2, 4, 4), X(2, 2, 4, 3)
    visible = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [1, 1, 1, 0]], bool)
    yield case("Attention", *heads)
    yield case("Attention", *heads, visible, scale=0.3, softmax_precision=1)
    # ONNX Runtime adds the mask before it caps the scores, and ONNX after.
    yield case("Attention", *heads, X(2, 1, 3, 4), softcap=1.5, expect=EVALUATOR)
    yield case("Attention", X(1, 3, 8), X(1, 3, 4), X(1, 3, 6), q_num_heads=4, kv_num_heads=2)
    yield case("Attention", X(1, 2, 3, 2), X(1, 1, 3, 2), X(1, 1, 3, 2), is_causal=1)
    yield case("Attention", *heads, None, None, None, [2, 4])
    for mode in range(4):
        past = X(3, 6), X(2, 2, 2, 4), X(2, 2, 2, 3)
        yield case(
            "Attention", *heads, *past, outputs=4, qk_matmul_output_mode=mode, expect=EVALUATOR
        )

    packed = X(2, 3, 8), X(2, 3, 4, low=-1, high=1), X(2, 3, 6)
    decay, rate = X(2, 3, 4, low=-1, high=0), X(2, 3, 2, low=0, high=1)
    shared = {"outputs": 2, "q_num_heads": 4, "kv_num_heads": 2}
    yield case("LinearAttention", *packed, update_rule="linear", scale=0.3, **shared)
    yield case("LinearAttention", *packed, None, decay, update_rule="gated", **shared)
    yield case("LinearAttention", *packed, None, None, rate, update_rule="delta", **shared)
    yield case("LinearAttention", *packed, X(2, 2, 2, 3), decay, rate, chunk_size=2, **shared)

    positions = [[0, 4, 1], [2, 2, 3]]
    yield case("RotaryEmbedding", X(2, 2, 3, 4), X(2, 3, 2), X(2, 3, 2))
    yield case("RotaryEmbedding", X(2, 3, 8), X(5, 2), X(5, 2), positions, num_heads=2)
    partial = {"interleaved": 1, "rotary_embedding_dim": 4}
    yield case("RotaryEmbedding", X(2, 1, 3, 6), X(5, 2), X(5, 2), positions, **partial)


def plain_layer(op, batch_first):
    """The layer in its default form, since ONNX Runtime lacks both opset 6 and `layout`."""

    def expect(x, w, r):
        inputs = {"x": x.swapaxes(0, 1).copy() if batch_first else x, "w": w, "r": r}
        names = ["y", "h", "c"][: 3 if op == "LSTM" else 2]
        node = helper.make_node(op, list(inputs), names, hidden_size=r.shape[2])
        outputs = onnxruntime_session(make_model([node], inputs, names, 14)).run(None, inputs)
        return [np.moveaxis(y, -2, 0) for y in outputs] if batch_first else outputs

    return expect


def recurrent():
    def layer(op, directions=1, full=False, layout=0, **attributes):
        gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[op]
        steps, batch, width, hidden = 4, 3, 3, 2

        def weight(*shape):
            return X(directions, *shape, low=-0.8, high=0.8)

        inputs = [X(batch, steps, width) if layout else X(steps, batch, width)]
        inputs += [weight(gates * hidden, width), weight(gates * hidden, hidden)]
        if full:
            inputs += [weight(2 * gates * hidden), np.int32([4, 1, 3])]
            inputs += [weight(batch, hidden)] * states + [weight(3 * hidden)] * (op == "LSTM")
        if layout:
            attributes["layout"] = 1
        since = attributes.pop("since", 7)
        return case(op, *inputs, outputs=1 + states, hidden_size=hidden, since=since, **attributes)

    for op, count in {"RNN": 1, "GRU": 2, "LSTM": 3}.items():
        yield layer(op)
        yield layer(op, output_sequence=1, since=6, expect=plain_layer(op, batch_first=False))
        yield layer(op, layout=1, expect=plain_layer(op, batch_first=True))
        yield layer(op, full=True, direction="reverse")
        yield layer(op, 2, full=True, direction="bidirectional", clip=0.9)
        yield layer(
            op,
            activations=["HardSigmoid", "ScaledTanh", "Affine"][:count],
            activation_alpha=[0.3, 0.8, 0.5][:count],
            activation_beta=[0.4, 1.2, 0.1][:count],
        )
    yield layer("RNN", 2, direction="bidirectional", activations=["Relu", "Softsign"])
    yield layer("GRU", full=True, linear_before_reset=1)
    yield layer("LSTM", full=True, input_forget=1)


CASES = [*normalizations(), *losses(), *attention(), *recurrent()]
