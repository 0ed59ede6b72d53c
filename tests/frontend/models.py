"""Small models and data for the tests, and ONNX Runtime to judge them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import benday

WIDTH = 16  # Of the encoder.


def normal(*shape, seed=0, scale=1.0):
    return np.random.default_rng([seed, *shape]).normal(0, scale, shape).astype(np.float32)


def parse(text, weights=None, opset=17):
    """A graph in ONNX's text syntax, with `weights` as its initializers."""
    opsets = f'"" : {opset}' + (', "example" : 1' if "example." in text else "")
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> graph {text}")
    for name, array in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def mlp_weights(dtype=np.float32):
    shapes = {"fc1.weight": (8, 4), "fc1.bias": (8,), "fc2.weight": (3, 8), "fc2.bias": (3,)}
    return {name: normal(*shape, scale=0.5).astype(dtype) for name, shape in shapes.items()}


def mlp(last="Identity", dropout=False, dtype=np.float32, batch="batch"):
    """From x[batch, 4] to y[batch, 3], through Tanh."""
    element = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    drop = {"ratio": np.float32(0.5), "training": np.True_} if dropout else {}
    return parse(
        f"""({element}[{batch}, 4] x) => ({element}[{batch}, 3] y) {{
            a = Gemm<transB = 1>(x, "fc1.weight", "fc1.bias")
            h = Tanh(a)
            kept = {"Dropout(h, ratio, training)" if dropout else "Identity(h)"}
            scores = Gemm<transB = 1>(kept, "fc2.weight", "fc2.bias")
            y = {last}(scores)
        }}""",
        mlp_weights(dtype) | drop,
    )


def examples(rows=16, seed=0):
    """Data for mlp() that it can learn: the class is the largest of the first three inputs."""
    x = normal(rows, 4, seed=seed)
    return {"x": x, "labels": x[:, :3].argmax(axis=1)}


def encoder(vocabulary=32, batch="batch", length="length", per_token_scores=False):
    """Embeddings and one masked attention layer, with the inputs and the output of a BERT."""
    tokens = f"int64[{batch}, {length}]"
    weights = {
        "words.weight": normal(vocabulary, WIDTH),
        "types.weight": normal(2, WIDTH, scale=0.1),
        "query.weight": normal(WIDTH, WIDTH, seed=1, scale=0.1),
        "value.weight": normal(WIDTH, WIDTH, seed=2, scale=0.1),
        "norm.weight": np.ones(WIDTH, np.float32),
        "norm.bias": np.zeros(WIDTH, np.float32),
    }
    if per_token_scores:
        weights["head.weight"] = normal(WIDTH, WIDTH, seed=3)
    return parse(
        f"""({tokens} input_ids, {tokens} attention_mask, {tokens} token_type_ids)
            => (float[{batch}, {length}, {WIDTH}] last_hidden_state)
            <float one = {{1}}, float low = {{-10000}}, int64[1] axis = {{1}}> {{
            words = Gather("words.weight", input_ids)
            types = Gather("types.weight", token_type_ids)
            x = Add(words, types)
            present = Cast<to = 1>(attention_mask)
            absent = Sub(one, present)
            penalty = Mul(absent, low)
            mask = Unsqueeze(penalty, axis)
            query = MatMul(x, "query.weight")
            key = Transpose<perm = [0, 2, 1]>(x)
            raw = MatMul(query, key)
            masked = Add(raw, mask)
            attention = Softmax(masked)
            value = MatMul(x, "value.weight")
            mixed = MatMul(attention, value)
            sum = Add(x, mixed)
            features = LayerNormalization(sum, "norm.weight", "norm.bias")
            last_hidden_state =
                {'MatMul(features, "head.weight")' if per_token_scores else "Identity(features)"}
        }}""",
        weights,
    )


def token_examples():
    mask = (np.arange(5) < np.array([[5], [2], [3], [1]])).astype(np.int64)
    return {
        "input_ids": np.random.default_rng(0).integers(0, 32, (4, 5)),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def make_trainer(model=None, **options):
    defaults = {"loss": "cross_entropy", "optimizer": benday.optim.AdamW(lr=0.02), "threads": 1}
    return benday.Trainer(mlp() if model is None else model, **(defaults | options))


def onnx_runtime(model, inputs):
    """Every output by name. `model` is a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    results = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
    return {value.name: array for value, array in zip(session.get_outputs(), results, strict=True)}


def initializers(path):
    return {item.name: numpy_helper.to_array(item) for item in onnx.load(path).graph.initializer}


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=-1, keepdims=True)


def cross_entropy(scores, labels):
    return -np.log(softmax(scores.astype(np.float64))[np.arange(len(labels)), labels]).mean()


def assert_close(actual, expected, tolerance=1e-5):
    """For dicts of arrays."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert actual[name].shape == array.shape, name
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)
