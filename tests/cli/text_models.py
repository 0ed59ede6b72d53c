"""Tiny models of text whose results depend on how it is padded, cut and numbered."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
from command import report
from tests.frontend.models import normal, onnx_runtime, parse
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["the", "<pad>", "<unk>", "film", "was", "good", "bad", "dull", "fine", "very", "<end>"]
TEXTS = ["good", "the film was bad", "very dull", "the film was very very fine", "film was good"]

MEAN = """
    kept = Cast<to = 1>(attention_mask)
    total = Einsum<equation = "bl,blw->bw">(kept, tokens)
    count = ReduceSum(kept, axes)
    pooled = Div(total, count)"""
LAST = "pooled = Gather<axis = 1>(tokens, last)"
LAST_BEFORE_END = f"""
    end = Constant<value_int = {WORDS.index("<end>")}>()
    is_end = Equal(input_ids, end)
    is_real = Not(is_end)
    real = Cast<to = 7>(is_real)
    at = ArgMax<axis = 1, select_last_index = 1>(real)
    pooled = GatherND<batch_dims = 1>(tokens, at)"""
POSITIONS = 18


def write_model(pooling=MEAN, width=2, ending="Identity", positions=False, **config):
    """Writes model.onnx, its tokenizer, and a config.json of any keywords."""
    weights = {
        "words": normal(len(WORDS), 8),
        "head": normal(width, 8),
        "bias": normal(width),
        "axes": np.array([1]),
        "last": np.array(-1),
    }
    inputs, embedding = ["input_ids", "attention_mask"], "tokens = Gather(words, input_ids)"
    if positions:
        inputs.append("position_ids")
        weights["places"] = normal(POSITIONS, 8)
        embedding = """plain = Gather(words, input_ids)
            placed = Gather(places, position_ids)
            tokens = Mul(plain, placed)"""
    graph = f"""({", ".join(f"int64[n, length] {name}" for name in inputs)})
        => (float[n, {width}] logits) {{
        {embedding}
        {pooling}
        scores = Gemm<transB = 1>(pooled, head, bias)
        logits = {ending}(scores)
    }}"""
    onnx.save(parse(graph, weights), "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json")
    write_json("config.json", **config)


def write_json(name, **entries):
    Path(name).write_text(json.dumps(entries))


def write_table(rows, name="data.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return name


def names(*classes):
    return dict(enumerate(classes))


def one_by_one(texts, model="model.onnx", first_position=0):
    """The scores that ONNX Runtime gives each text alone, with no padding."""
    rows = []
    for text in texts:
        ids = np.array([[WORDS.index(word) for word in text.split()]])
        positions = first_position + np.arange(ids.size)[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
        rows.append(onnx_runtime(model, inputs)["logits"][0])
    return np.array(rows)


STILL = ["--out=tuned.onnx", "--epochs=1", "--lr=0"]


def measure(data, *flags, model="model.onnx"):
    """Trains at a rate of 0, so the figures and tuned.onnx are those of the start."""
    return report("train", model, data, f"--validation={data}", *STILL, *flags)


def probabilities(model, *data):
    return [
        list(row["probabilities"].values()) for row in report("run", model, *data)["predictions"]
    ]


def sigmoid(scores):
    return 1 / (1 + np.exp(-scores))


def binary_cross_entropy(scores, flags):
    return np.mean(np.logaddexp(0, scores) - scores * flags)
