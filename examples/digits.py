"""Trains an ONNX model to read scikit-learn's handwritten digits, and writes the trained file."""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import benday

EPOCHS = 30
BATCH_SIZE = 32
HIDDEN = 128


def untrained_model() -> onnx.ModelProto:
    """A perceptron from 64 pixels, each 0 to 16, to 10 scores. Any exporter's file would do."""
    random = np.random.default_rng(0)
    weights = {
        "brightest": np.array(16),
        "hidden.weight": random.normal(0, (2 / 64) ** 0.5, (64, HIDDEN)),
        "hidden.bias": np.zeros(HIDDEN),
        "scores.weight": random.normal(0, (1 / HIDDEN) ** 0.5, (HIDDEN, 10)),
        "scores.bias": np.zeros(10),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Div", ["pixels", "brightest"], ["scaled"]),
            helper.make_node("Gemm", ["scaled", "hidden.weight", "hidden.bias"], ["hidden"]),
            helper.make_node("Relu", ["hidden"], ["features"]),
            helper.make_node("Gemm", ["features", "scores.weight", "scores.bias"], ["scores"]),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in weights.items()
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("digits.onnx"), help="the file to write")
    out = parser.parse_args().out

    pixels, labels = load_digits(return_X_y=True)
    pixels, held_out_pixels, labels, held_out_labels = train_test_split(
        pixels, labels, test_size=0.2, random_state=0, stratify=labels
    )

    steps = EPOCHS * -(-len(labels) // BATCH_SIZE)
    optimizer = benday.optim.AdamW(lr=benday.optim.cosine(1e-2, steps))
    trainer = benday.Trainer(untrained_model(), loss="cross_entropy", optimizer=optimizer)
    history = trainer.fit({"pixels": pixels, "labels": labels}, BATCH_SIZE, EPOCHS, progress=False)
    for record in history[4::5]:
        print(f"epoch {record['epoch']:2}: loss {record['loss']:.4f}")
    trainer.export(out)

    scores = benday.Runner(out).run({"pixels": held_out_pixels})["scores"]
    accuracy = np.mean(scores.argmax(axis=1) == held_out_labels)
    print(f"wrote {out.resolve()}: {accuracy:.1%} of {len(scores)} held-out images are read right")


if __name__ == "__main__":
    main()
