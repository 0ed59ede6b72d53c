"""Each job of the command, in an environment that has only the wheel."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from installation import attempt, run
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["[UNK]", "rain", "snow", "soup", "bread"]
MODELS = {
    "text": ("(int64[n, t] input_ids) => (float[n, t, 5] y) { y = Gather(w, input_ids) }", (5, 5)),
    "table": ("(float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", (2, 2)),
    "vision": (
        "(float[n, 3, 4, 4] x) => (float[n, 4, 4, 4] y) { z = Conv(x, w) y = Tanh(z) }",
        (4, 3, 1, 1),
    ),
}
FILES = {
    "texts.tsv": "text\tlabel\n" + "rain snow\tweather\nsoup bread\tfood\n" * 2,
    "judged.csv": "query,passage,label\nrain,snow,1\nrain,soup,0\n",
    "pairs.csv": "anchor,positive\nrain,snow\nsoup,bread\n",
    "words.conll": "rain B-weather\nsoup B-food\n\nbread O\n",
    "numbers.csv": "a,b,label\n1,900,x\n2,100,y\n",
}


@pytest.fixture(autouse=True)
def _files():
    for name, (graph, shape) in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')
        weights = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, f"{name}.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    for name, text in FILES.items():
        Path(name).write_text(text)
    for colour in ["red", "blue"]:
        Path("photos", colour).mkdir(parents=True)
        Image.new("RGB", (5, 5), colour).save(f"photos/{colour}/1.jpg")


@pytest.mark.parametrize(
    ("model", "data", "measure"),
    [
        ("text", "texts.tsv", "accuracy"),
        ("text", "judged.csv", "auc"),
        ("text", "pairs.csv", "mrr"),
        ("text", "words.conll", "entity_f1"),
        ("table", "numbers.csv", "accuracy"),
        ("vision", "photos", "accuracy"),
    ],
)
def test_job(installed, model, data, measure):
    flags = ["--lr=0.1", "--epochs=100", "--report=run.html", "--out=tuned"]
    run(
        installed.benday,
        "train",
        f"{model}.onnx",
        data,
        *flags,
        *["--max-length=2"] * (model == "text"),
    )
    assert json.loads(run(installed.benday, "evaluate", "tuned", data, "--json"))[measure] == 1
    assert json.loads(run(installed.benday, "run", "tuned", data, "--json"))["predictions"]
    assert "<style>:root" in Path("run.html").read_text()


def test_extras_are_named(installed):
    Path("other").mkdir()
    Path("other/config.json").write_text('{"model_type": "distilbert"}')
    Path("other/model.safetensors").touch()
    for extra, arguments in {
        "export": ["other", "texts.tsv"],
        "parquet": ["text.onnx", "texts.parquet"],
        "tensorboard": ["text.onnx", "texts.tsv", "--log-dir=log"],
    }.items():
        refusal = attempt(installed.benday, "train", *arguments, "--out=tuned.onnx")
        assert f"pip install 'benday[{extra}]'" in refusal.stderr
