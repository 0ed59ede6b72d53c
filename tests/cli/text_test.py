"""The `benday` command on text, with a tiny tokenizer and encoder."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import refusal, report, succeed
from tests.frontend.models import assert_same_bits, encoder, initializers, onnx_runtime, softmax
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from benday._cli.models import ModelFile
from benday._cli.text import Encoder, TextBatches

TOPICS = {"weather": ["rain", "snow"], "food": ["soup", "bread"], "sport": ["goal", "race"]}
FILLERS = ["the", "a", "was", "very", "today"]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *FILLERS, *(w for ws in TOPICS.values() for w in ws)]
TRAIN = ["train", "model", "train.tsv", "--out", "tuned.onnx"]


def sentences(count, seed):
    random = np.random.default_rng(seed)
    for index in range(count):
        topic = list(TOPICS)[index % 3]
        words = [*random.choice(FILLERS, random.integers(0, 9)), *random.choice(TOPICS[topic], 2)]
        yield " ".join(random.permutation(words)), topic


def write(path, rows):
    Path(path).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def files():
    Path("model/onnx").mkdir(parents=True)
    onnx.save(encoder(), "model/onnx/model.onnx")
    tokenizer = Tokenizer(models.WordLevel({w: index for index, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save("model/tokenizer.json")
    write("train.tsv", sentences(300, seed=0))
    write("held_out.tsv", sentences(45, seed=1))


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def logits_by_onnx_runtime(path, texts):
    """From nothing but the file, with the padding that its tokenizer asks for."""
    rows = Tokenizer.from_str(metadata(path)["benday.tokenizer"]).encode_batch(texts)
    inputs = {
        "input_ids": np.array([row.ids for row in rows]),
        "attention_mask": np.array([row.attention_mask for row in rows]),
        "token_type_ids": np.array([row.type_ids for row in rows]),
    }
    return onnx_runtime(path, inputs)["logits"]


def probabilities(result):
    return [list(row["probabilities"].values()) for row in result["predictions"]]


def test_trained_file_works_alone_and_in_onnx_runtime():
    trained = report(*TRAIN, "--validation=held_out.tsv")
    assert trained["classes"] == ["food", "sport", "weather"]
    assert json.loads(metadata("tuned.onnx")["benday.classes"]) == trained["classes"]
    assert trained["validation_accuracy"] > 0.9
    shutil.rmtree("model")

    result, texts = report("run", "tuned.onnx", "held_out.tsv"), [t for t, _ in sentences(45, 1)]
    assert result["accuracy"] == trained["validation_accuracy"]
    assert [row["text"] for row in result["predictions"]] == texts
    expected = softmax(logits_by_onnx_runtime("tuned.onnx", texts))
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-5)

    lines = succeed("run", "tuned.onnx", "soup, bread", "rain\ttoday").out.splitlines()
    assert [line.split("\t")[::2] for line in lines] == [
        ["food", "soup, bread"],
        ["weather", "rain today"],
    ]
    piped = subprocess.run(
        ["benday", "run", "tuned.onnx", "-"], input=b"goal, race\nsnow, rain\n", capture_output=True
    )
    assert [line.split()[0] for line in piped.stdout.splitlines()] == [b"sport", b"weather"]


def test_spreadsheets_file_trains_to_the_same_bits():
    flags = ["--epochs=1", "--validation"]
    clean = report(*TRAIN, *flags, "held_out.tsv")
    for name, count, seed, encoding in [("a.csv", 300, 0, "utf-16"), ("b.csv", 45, 1, "utf-8-sig")]:
        rows = [
            f'{topic if index % 4 else topic.upper()};"{text}";\r\n;;'
            for index, (text, topic) in enumerate(sentences(count, seed))
        ]
        Path(name).write_bytes("\r\n".join(["Topics;;", "Label;Text;", *rows]).encode(encoding))
    saved = report("train", "model", "a.csv", "--out=saved.onnx", *flags, "b.csv")
    assert_same_bits(initializers("saved.onnx"), initializers("tuned.onnx"))
    assert saved["epochs"] == clean["epochs"]
    assert report("run", "saved.onnx", "b.csv") == report("run", "tuned.onnx", "held_out.tsv")


def test_printed_texts_and_classes_stay_text():
    names = ["=cmd()", "\x1b]0;title\a"]
    write("train.tsv", [("text", "label"), ("a rain", names[0]), ("a soup", names[1])])
    trained = succeed(*TRAIN, "--epochs=1")
    printed = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "'@SUM(A1)",
        "-1+1": "'-1+1",
        "-1.5": "-1.5",
        '"=opens': '"=opens',
        "a\t=1\r\n=2": "a =1 =2",
        "\x1b[2J\x9b\u202e": r"\x1b[2J\x9b\u202e",
        "caf\xe9 \U0001f469\u200d\U0001f4bb": "caf\xe9 \U0001f469\u200d\U0001f4bb",
    }
    Path("texts.json").write_text(json.dumps([{"text": text, "label": "\x1b"} for text in printed]))
    result = succeed("run", "tuned.onnx", "texts.json")
    rows = list(csv.reader(result.out.splitlines(), delimiter="\t"))
    assert [row[2] for row in rows] == list(printed.values())
    assert {row[0] for row in rows} <= {"'=cmd()", r"\x1b]0;title\x07"}
    assert "\x1b" not in trained.err + result.err + succeed("inspect", "tuned.onnx").out
    exact = report("run", "tuned.onnx", "texts.json")["predictions"]
    assert [row["text"] for row in exact] == [text.strip() for text in printed]


def test_accuracy_is_of_the_labelled_rows_and_unknown_labels_are_noted():
    succeed(*TRAIN, "--epochs=1")
    (row,) = report("run", "tuned.onnx", "a soup")["predictions"]
    write("some.tsv", [("text", "label"), *(("a soup", x) for x in [row["label"], "", "fod"])])
    assert report("run", "tuned.onnx", "some.tsv")["accuracy"] == 0.5
    assert "'fod' on line 4" in succeed("run", "tuned.onnx", "some.tsv").err


def test_progress_shows_loss_speed_and_time_left():
    result = succeed(*TRAIN, "--epochs=1")
    assert all(part in result.err for part in ["10/10", "loss", "step", "<00:00"])
    assert result.out.startswith("wrote tuned.onnx: loss")


def test_training_again_keeps_the_classifier_for_the_same_classes():
    succeed(*TRAIN, "--epochs=1")
    write("some.tsv", [("a rain", "Weather"), ("a soup", "Food")])
    again = report("train", "tuned.onnx", "some.tsv", "--out=again.onnx", "--lr=0", "--epochs=1")
    assert again["classes"] == ["food", "sport", "weather"]
    assert_same_bits(initializers("again.onnx"), initializers("tuned.onnx"))
    write("other.tsv", [("rain", 10), ("soup", 9)])
    succeed("train", "tuned.onnx", "other.tsv", "--out=other.onnx", "--epochs=1")
    assert list(report("run", "other.onnx", "a")["predictions"][0]["probabilities"]) == ["9", "10"]


def test_pairs_of_texts():
    write("train.tsv", [("premise", "hypothesis", "label"), ("a rain", "snow", 1), ("a", "b", 0)])
    succeed(*TRAIN, "--epochs=1")
    expected = softmax(logits_by_onnx_runtime("tuned.onnx", [("a rain", "snow"), ("a", "b")]))
    result = report("run", "tuned.onnx", "train.tsv")
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-5)


def test_regression():
    write("train.tsv", [(text, 0.75 * (topic == "food")) for text, topic in sentences(300, 0)])
    succeed(*TRAIN, "--loss=mse")
    rows = report("run", "tuned.onnx", "the soup was a bread", "the rain was a snow")["predictions"]
    np.testing.assert_allclose([row["output"] for row in rows], [[0.75], [0]], atol=0.25)


def test_one_logit_for_two_classes():
    write("train.tsv", [row for row in sentences(30, 0) if row[1] != "sport"])
    succeed(*TRAIN, "--loss=binary_cross_entropy", "--epochs=1")
    ((logit,),) = logits_by_onnx_runtime("tuned.onnx", ["rain"])
    (row,) = report("run", "tuned.onnx", "rain")["predictions"]
    assert row["probabilities"]["weather"] == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-5)


def test_file_with_fixed_axes_trains_as_a_dynamic_one():
    onnx.save(encoder(batch=2, length=16), "model/onnx/fixed.onnx")
    results = []
    for model in ["model", "model/onnx/fixed.onnx"]:
        succeed(
            "train", model, "held_out.tsv", *TRAIN[3:], "--optimizer=sgd", "--lr=1", "--epochs=1"
        )
        results.append(probabilities(report("run", "tuned.onnx", "held_out.tsv")))
    np.testing.assert_allclose(*results, atol=1e-4)


def test_long_texts_are_cut_with_a_note_and_the_limit_is_kept():
    assert "cut to 6 tokens" in succeed(*TRAIN, "--max-length=6", "--epochs=1").err
    long, short = probabilities(report("run", "tuned.onnx", "a a a a soup", "a a a a"))
    assert long == pytest.approx(short)


def test_encoder_without_classes_gives_its_features():
    rows = report("run", "model", "a", "a very very")["predictions"]
    assert [np.shape(row["output"]) for row in rows] == [(3, 16), (5, 16)]


def test_language_model_trains_from_its_features():
    onnx.save(encoder(per_token_scores=True), "model/onnx/model.onnx")
    assert "scores each token" in refusal(*TRAIN)
    succeed(*TRAIN, "--output=features", "--epochs=1")
    assert len(probabilities(report("run", "tuned.onnx", "rain"))[0]) == 3


def test_batches_hold_similar_lengths_in_a_few_sizes():
    lengths = np.random.default_rng(0).geometric(0.03, 1000).clip(max=250)
    texts = [("a " * length,) for length in lengths]
    batches = TextBatches(Encoder(ModelFile("model"), None, None), texts, np.arange(1000), 16)
    epoch = list(batches.shuffled(1))
    assert len(epoch) == len(batches)
    order = np.concatenate([batch["labels"] for batch in epoch])
    assert sorted(order) == list(range(1000))
    for batch in epoch:
        assert (batch["attention_mask"].sum(axis=1) == lengths[batch["labels"]] + 2).all()
        assert (batch["input_ids"][batch["attention_mask"] == 0] == WORDS.index("[PAD]")).all()
    widths = [batch["input_ids"].shape[1] for batch in epoch]
    assert set(widths) <= {8, 16, 24, 32, 48, 64, 96, 128, 192, 256}
    assert widths != sorted(widths)
    assert sum(batch["input_ids"].size for batch in epoch) < 1.5 * (lengths + 2).sum()
    for key, same in [(1, True), (2, False)]:
        other = np.concatenate([batch["labels"] for batch in batches.shuffled(key)])
        assert np.array_equal(order, other) == same


@pytest.mark.parametrize(
    ("rows", "flags", "words"),
    [
        ([("a b", "yes"), ("c d", "Yes")], [], "every row"),
        ([("a b", "x"), ("c d", "X")], [], "one class or two"),
        ([("a b", "x"), ("c d", "y"), ("e f", "nan")] * 2, [], "may stand for none"),
        ([("a b", 0), ("c d", 1)] * 5 + [("", 5)], [], "such as a total"),
        ([("a b", 7 * i) for i in range(30)], ["--label-column=2"], "--loss mse"),
        ([("a b", "x"), ("c d", "y")], ["--encoding=hex"], "not an encoding"),
        ([("a b", i) for i in range(30)], ["--label-column=2"], "a label of its own"),
        ([("a b", 0), ("c d", 1)] * 5 + [("e f", "n/a")], [], "line 11 of 'train.tsv'"),
        ([("a b", "x"), ("c d", "y")], ["--validation=held_out.tsv"], "line 1 of 'held_out.tsv'"),
        ([("a b", 0), ("c d", 1), ("e f", "NULL")] * 2, [], "line 3 of 'train.tsv'"),
        ([("a b", "x"), ("c d", "y"), ("e f", "#N/A")] * 2, [], "line 3 of 'train.tsv'"),
        ([("a b", 0), ("c d", 1)] * 5 + [("Total", 5)], [], "remove the total"),
        ([("x", "a b"), ("y", "c d")] * 5 + [("spilled",)], [], "line 11 of 'train.tsv'"),
        ([("a b", 950), ("c d", "1,250")], ["--loss=mse"], "decimals or thousands"),
        ([("a b", "x"), ("c d", "y")], ["--loss=mse"], "'x', not a number"),
        ([("a b", "x"), ("c d", "y")], ["--num-classes=3"], "need 2"),
        ([("a b", "x"), ("c d", "y")], ["--max-length=2"], "no room"),
        ([("a b", "x"), ("c d", "y")], ["--tokenizer=train.tsv"], "cannot read the tokenizer"),
        ([("a b", "x"), ("c d", "y")], ["--validation=data.npz"], "both be text"),
    ],
)
def test_fault_is_one_sentence(rows, flags, words):
    write("train.tsv", rows)
    assert words in refusal(*TRAIN, *flags)


def test_mistyped_path_is_not_taken_for_a_text():
    assert "cannot read 'absent.csv'" in refusal("run", "model", "absent.csv")
