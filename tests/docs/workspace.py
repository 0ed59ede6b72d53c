"""Tiny stand-ins for the files and the variables that the manual's samples take for granted."""

import json
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import benday
import popart
from benday.models import bert

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "a", "film", "dull", "fine"]
CONFIG = bert.Config.hugging_face(
    vocab_size=len(WORDS),
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=16,
    max_position_embeddings=128,
)
IDS = np.random.default_rng(0).integers(0, len(WORDS), (32, 8))
MASK, LABELS = np.ones_like(IDS), IDS[:, 0] % 2
BATCH = {"input_ids": IDS, "attention_mask": MASK, "labels": LABELS}


def write_files(folder):
    for name in ["benday", "python"]:
        tool = folder / "tools" / name
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(f'#!/bin/sh\nexec {name} "$@"\n')
        tool.chmod(0o755)

    classifier = bert.build(CONFIG.replace(use_token_type_ids=False), "classification")
    classifier.save(folder / "model.onnx")
    np.savez(folder / "data.npz", **BATCH)
    for name in ["train.tsv", "held_out.tsv"]:
        (folder / name).write_text("a dull film\tbad\na fine film\tgood\n" * 8)

    # A folder comes before a Hugging Face id of the same name.
    encoder, checkpoint = (
        folder / "Xenova/all-MiniLM-L6-v2",
        folder / "google-bert/bert-base-uncased",
    )
    encoder.mkdir(parents=True)
    bert.build(CONFIG.replace(training=False), "encoder").save(encoder / "model.onnx")
    (encoder / "onnx").mkdir()
    (encoder / "onnx/model_quantized.onnx").symlink_to("../model.onnx")
    bert.save(bert.build(CONFIG, "encoder"), checkpoint)
    tokenizer = Tokenizer(models.WordLevel({w: index for index, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    reranker = folder / "cross-encoder/ms-marco-MiniLM-L6-v2"
    bert.save(bert.build(CONFIG, "classification", num_labels=1), reranker)
    for model in [encoder, checkpoint, reranker]:
        tokenizer.save(str(model / "tokenizer.json"))
    write_data_of_jobs(folder)
    write_decoder(folder / "HuggingFaceTB/SmolLM2-135M-Instruct", tokenizer)
    (folder / "chats.jsonl").write_text('{"prompt": "a film", "completion": "fine"}\n' * 80)


def write_data_of_jobs(folder):
    for name, text in {
        "judged.csv": "query,passage,label\na film,fine film,1\na film,dull,0\n",
        "pairs.csv": "anchor,positive\ndull,a dull film\nfine,a fine film\n",
        "sentences.conll": "a O\nfilm B-work\n\ndull O\n",
        "wine.csv": "acid,sugar,class\n1,200,dry\n2,900,sweet\n",
    }.items():
        (folder / name).write_text(text)
    for kind, colour in [("cat", "black"), ("dog", "brown")]:
        (folder / "photos" / kind).mkdir(parents=True)
        Image.new("RGB", (9, 9), colour).save(folder / "photos" / kind / "1.png")
    (folder / "facebook/dinov2-small").mkdir(parents=True)
    for path, graph, shape in [
        ("network.onnx", "(float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", (2, 2)),
        (
            "facebook/dinov2-small/model.onnx",
            "(float[n, 3, 4, 4] x) => (float[n, 2, 4, 4] y) { z = Conv(x, w) y = Tanh(z) }",
            (2, 3, 1, 1),
        ),
    ]:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')
        weights = np.random.default_rng(0).random(shape, "f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, folder / path)


def write_decoder(folder, tokenizer):
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"vocab_size": len(WORDS), "hidden_size": 8, "intermediate_size": 8, "eos_token_id": 3}
    layers = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(sizes | layers))
    shapes = {f"model.layers.0.self_attn.{part}_proj": (8, 8) for part in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{part}_proj": (8, 8) for part in ("gate", "up", "down")}
    shapes |= {f"model.layers.0.{part}_layernorm": 8 for part in ("input", "post_attention")}
    shapes |= {"model.norm": 8, "model.embed_tokens": (len(WORDS), 8), "lm_head": (len(WORDS), 8)}
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.random(shape, "f4") for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def variables(page):
    """For a page whose samples run in a folder that write_files() has filled."""
    optimizer = benday.optim.SGD(0.1)
    common = {
        "benday": benday,
        "ids": IDS,
        "mask": MASK,
        "labels": LABELS,
        "batch": BATCH,
        "data": BATCH,
        "trainer": benday.Trainer("model.onnx", loss="cross_entropy", optimizer=optimizer),
    }
    return common | _BY_PAGE.get(Path(page).name, dict)()


def _for_bert():
    inputs = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": 0 * IDS}
    return {
        "data": inputs | {"labels": LABELS},
        "inputs": inputs,
        "gradient_of_logits": np.ones((len(IDS), 2), np.float32),
    }


def _for_ipu():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 3])
    w = builder.addInitializedInputTensor(np.ones((3, 4), np.float32))
    loss = builder.aiGraphcore.l1loss([builder.aiOnnx.matmul([x, w])], 1.0)
    return {
        "popart": popart,
        "model": builder.getModelProto(),
        "data_flow": popart.DataFlow(1, [loss]),
        "loss": loss,
        "optimizer": popart.ConstSGD(0.1),
        "options": popart.SessionOptions(),
    }


_BY_PAGE = {
    "bert.md": _for_bert,
    "ipu.md": _for_ipu,
    "ops.md": lambda: {"x": np.ones(3, np.float32)},
}
