"""Models and data, the same in every process."""

import numpy as np
import onnx
from onnx import numpy_helper

import benday

WORDS = 40_000  # So many that only the table's used rows are sent.


def normal(*shape, seed=0, scale=0.5):
    return np.random.default_rng([seed, *shape]).normal(0, scale, shape).astype(np.float32)


def parse(text, weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> graph {text}')
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def mlp_weights(hidden=7, seed=0):
    shapes = {"w1": (4, hidden), "b1": (hidden,), "w2": (hidden, 3), "b2": (3,), "b3": (3,)}
    scale = min(0.5, 2 / hidden**0.5)
    return {name: normal(*shape, seed=seed, scale=scale) for name, shape in shapes.items()}


def mlp(batch="batch", between="Identity(h)", more=None, **options):
    """The last two biases have one and the same gradient."""
    return parse(
        f"""(float[{batch}, 4] x) => (float[{batch}, 3] y) {{
            a = Gemm(x, w1, b1)
            h = Tanh(a)
            {between if "=" in between else f"kept = {between}"}
            scores = Gemm(kept, w2, b2)
            y = Add(scores, b3)
        }}""",
        mlp_weights(**options) | (more or {}),
    )


def with_dropout():
    constants = {"ratio": np.float32(0.5), "training": np.True_}
    return mlp(between="Dropout(h, ratio, training)", more=constants)


def with_batch_norm():
    ones, zeros = np.ones(7, np.float32), np.zeros(7, np.float32)
    norm = "kept, m, v = BatchNormalization<training_mode = 1>(h, scale, shift, mean, variance)"
    return mlp(between=norm, more={"scale": ones, "shift": zeros, "mean": zeros, "variance": ones})


def with_own_loss():
    return parse(
        """(float[batch, 4] x, float[batch, 1] target) => (float loss) {
            y = Gemm(x, w, b)
            error = Sub(y, target)
            square = Mul(error, error)
            loss = ReduceMean<keepdims = 0>(square)
        }""",
        {"w": normal(4, 1), "b": normal(1)},
    )


def deep(layers=4, width=1024):
    """Each matrix fills a bucket."""
    weights = {"w0": normal(4, width), "last": normal(width, 3, scale=0.03)}
    lines = ["a0 = MatMul(x, w0)", "h0 = Tanh(a0)"]
    for i in range(1, layers + 1):
        weights[f"w{i}"] = normal(width, width, seed=i, scale=0.03)
        lines += [f"a{i} = MatMul(h{i - 1}, w{i})", f"h{i} = Tanh(a{i})"]
    body = "\n".join([*lines, f"y = MatMul(h{layers}, last)"])
    return parse(f"(float[batch, 4] x) => (float[batch, 3] y) {{ {body} }}", weights)


def tagger_weights():
    return {"table": normal(WORDS, 8), "w": normal(8, 5), "b": normal(5)}


def tagger():
    return parse(
        """(int64[batch, length] ids) => (float[batch, length, 5] y) {
            words = Gather(table, ids)
            h = Tanh(words)
            scores = MatMul(h, w)
            y = Add(scores, b)
        }""",
        tagger_weights(),
    )


def examples(rows, seed=0):
    x = normal(rows, 4, seed=seed, scale=1)
    return {"x": x, "labels": x[:, :3].argmax(axis=1)}


def sentences(rows, seed=0):
    """Some words repeat, a third of the labels are ignored, and so is the whole first row."""
    random = np.random.default_rng([seed, rows])
    labels = np.where(random.random((rows, 6)) < 0.33, -100, random.integers(0, 5, (rows, 6)))
    labels[: rows > 1] = -100
    return {"ids": random.integers(0, 20, (rows, 6)) * 1999, "labels": labels}


def rows_of(batch, rank, ranks):
    """Unequal shares: the later ranks have more, and the first may have none."""
    count = len(next(iter(batch.values())))
    start, end = (count * r * r // ranks**2 for r in (rank, rank + 1))
    return {name: array[start:end] for name, array in batch.items()}


def make_trainer(model=None, **options):
    defaults = {"loss": "cross_entropy", "optimizer": benday.optim.AdamW(0.02), "threads": 1}
    return benday.Trainer(mlp() if model is None else model, **(defaults | options))


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)
