"""Tiny models, and data that they can learn."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from tests.frontend.models import encoder, normal, onnx_runtime, parse
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TOPICS = {
    "food": ["soup", "bread", "rice", "tea"],
    "travel": ["train", "ship", "road", "map"],
    "weather": ["rain", "snow", "wind", "sun"],
}
FILLER = ["the", "a", "of", "in", "and", "very"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##s", "ask", "say", *FILLER]
WORDS += [word for words in TOPICS.values() for word in words]
STILL = ["--epochs=1", "--lr=0"]


def tokenizer():
    made = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS)}, unk_token="[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def write_encoder(pretrained=False, **files):
    """Into the folder "encoder". A million weights, most of them unused, pass for pretrained."""
    Path("encoder/1_Pooling").mkdir(parents=True)
    onnx.save(encoder(vocabulary=130_000 if pretrained else 32), "encoder/model.onnx")
    tokenizer().save("encoder/tokenizer.json")
    for name, content in files.items():
        Path("encoder", name).write_text(json.dumps(content))


def output_for(model, text, name):
    """From ONNX Runtime, for one text or one pair."""
    row = tokenizer().encode(*([text] if isinstance(text, str) else text))
    inputs = {
        "input_ids": row.ids,
        "attention_mask": row.attention_mask,
        "token_type_ids": row.type_ids,
    }
    return onnx_runtime(model, {key: np.array([ids]) for key, ids in inputs.items()})[name][0]


def labelled(rows, seed=0, noise=0.0):
    """Distinct texts with their topics. That share of the labels is drawn at random."""
    pick, found = random.Random(seed), {}
    while len(found) < rows:
        topic = [*TOPICS][len(found) % 3]
        words = pick.choices(TOPICS[topic], k=2) + pick.choices(FILLER, k=pick.randint(1, 4))
        label = pick.choice([*TOPICS]) if pick.random() < noise else topic
        found.setdefault(" ".join(pick.sample(words, len(words))), label)
    return list(found.items())


def write_csv(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def write_network(inputs, outputs, name="network.onnx"):
    weights = {"w1": normal(inputs, 16, scale=0.3), "b1": normal(16, scale=0.1)}
    weights |= {"w2": normal(16, outputs, scale=0.3), "b2": normal(outputs, scale=0.1)}
    graph = f"""(float[n, {inputs}] x) => (float[n, {outputs}] y) {{
        linear = Gemm(x, w1, b1)
        hidden = Relu(linear)
        y = Gemm(hidden, w2, b2)
    }}"""
    onnx.save(parse(graph, weights), name)
    return name


def write_convolution(name="vision.onnx"):
    graph = """(float[n, 3, 8, 8] pixel_values) => (float[n, 6, 6, 6] features) {
        linear = Conv(pixel_values, filters)
        features = Relu(linear)
    }"""
    onnx.save(parse(graph, {"filters": normal(6, 3, 3, 3, scale=0.2)}), name)
    return name


def write_images(folder="photos", each=6):
    """Noisy squares, in a folder for each colour."""
    random = np.random.default_rng(0)
    for channel, colour in enumerate(["red", "green", "blue"]):
        Path(folder, colour).mkdir(parents=True)
        for index in range(each):
            pixels = random.integers(0, 90, (10 + index, 12, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(
                f"{folder}/{colour}/{index}.{'png' if index % 2 else 'JPG'}"
            )
    return folder
