"""Checkpoints that have no ONNX file, and their preprocessing, against transformers."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image
from subjects import STILL, WORDS, labelled, tokenizer, write_csv, write_images
from tests.cli.command import refusal, report, succeed
from tests.frontend.models import parse, softmax

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def test_a_text_classifier_is_exported_once_and_keeps_its_head(monkeypatch):
    torch.manual_seed(0)
    names = dict(enumerate(["weather", "food", "travel"]))
    config = transformers.RobertaConfig(
        vocab_size=len(WORDS), pad_token_id=0, id2label=names, initializer_range=1.0, **SIZES
    )
    model = transformers.RobertaForSequenceClassification(config).eval()
    model.save_pretrained("roberta")
    tokenizer().save("roberta/tokenizer.json")
    data = write_csv("data.csv", ["text", "label"], rows := labelled(12))

    with monkeypatch.context() as without_pytorch:
        without_pytorch.setattr(importlib.util, "find_spec", lambda name: None)
        assert "pip install 'benday[export]'" in refusal("run", "roberta", "rain")
    assert "exporting" in succeed("train", "roberta", data, *STILL, "--out=tuned.onnx").err
    assert "exporting" not in succeed("run", "roberta", "rain").err
    said = [
        list(row["probabilities"].values())
        for row in report("run", "tuned.onnx", data)["predictions"]
    ]
    with torch.no_grad():
        wanted = [model(torch.tensor([tokenizer().encode(text).ids])).logits[0] for text, _ in rows]
    np.testing.assert_allclose(said, softmax(np.array(wanted)), atol=1e-4)


def test_a_vision_encoder_gets_a_head():
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=16, patch_size=4, **SIZES)
    transformers.Dinov2Model(config).save_pretrained("dino")
    settings = {"size": {"shortest_edge": 10}, "crop_size": {"height": 8, "width": 8}}
    Path("dino/preprocessor_config.json").write_text(json.dumps(settings))
    result = report("train", "dino", write_images(), "--epochs=25", "--lr=0.02", "--out=tuned")
    assert result["classes"] == ["blue", "green", "red"]
    assert report("evaluate", "tuned", "photos")["accuracy"] == 1
    loaded = transformers.AutoConfig.from_pretrained("tuned")
    assert (loaded.architectures, loaded.num_labels) == (["Dinov2ForImageClassification"], 3)


@pytest.mark.parametrize("shape", [(37, 61), (90, 41)])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 16, "width": 16}}),
        ("Bit", {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 16}}),
        ("ConvNext", {"size": {"shortest_edge": 16}, "crop_pct": 0.875}),
        ("DeiT", {"size": {"height": 20, "width": 20}, "crop_size": {"height": 16, "width": 16}}),
    ],
)
def test_pixels_are_those_of_the_models_processor(kind, settings, shape):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    processor.save_pretrained("model")
    onnx.save(
        parse("(float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Identity(x) }"),
        "model/model.onnx",
    )
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    image.save("image.png")
    (row,) = report("run", "model", "image.png")["predictions"]
    wanted = processor(image, return_tensors="np")["pixel_values"][0]
    np.testing.assert_allclose(row["output"], wanted, atol=0.02)  # One level of 255.
