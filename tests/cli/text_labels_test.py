"""What the labels of texts mean, and what becomes of the model's last layer."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import refusal, report, succeed
from numpy.testing import assert_allclose
from tests.frontend.models import cross_entropy, softmax
from text_models import (
    STILL,
    TEXTS,
    binary_cross_entropy,
    measure,
    names,
    one_by_one,
    probabilities,
    sigmoid,
    write_model,
    write_table,
)

NLI = ["entailment", "neutral", "contradiction"]
TAGS = [["fun"], ["sad"], ["art", "fun"], ["art", "sad"], ["art"]]
FLAGS = np.array([[tag in tags for tag in ["art", "fun", "sad"]] for tags in TAGS])


def labelled(labels):
    return write_table(zip(TEXTS, labels, strict=True))


def refused(labels, *flags):
    return refusal("train", "model.onnx", labelled(labels), *STILL, *flags)


def tuned_scores():
    return one_by_one(TEXTS, "tuned.onnx")


@pytest.mark.parametrize("config", [{"problem_type": "regression"}, {}])
def test_single_score_predicts_whole_ratings(config):
    write_model(width=1, **config)
    ratings = [1, 2, 3, 4, 2]
    expected = np.mean((one_by_one(TEXTS)[:, 0] - ratings) ** 2)
    result = measure(labelled(ratings))
    assert (result["classes"], result["validation_loss"]) == ([], pytest.approx(expected, rel=1e-4))


def test_regression_stays_one_in_the_trained_file():
    write_model(width=1, problem_type="regression")
    expected = pytest.approx(np.mean((one_by_one(TEXTS)[:, 0] - [0, 1, 0, 1, 1]) ** 2), rel=1e-4)
    assert measure(labelled([0, 1, 0, 1, 1]))["validation_loss"] == expected
    Path("config.json").unlink()
    Path("tuned.onnx").rename("first.onnx")
    assert measure("data.csv", model="first.onnx")["validation_loss"] == expected


def test_regression_of_several_numbers():
    write_model(problem_type="regression", id2label=names("valence", "arousal"))
    values = np.arange(10).reshape(5, 2) / 4
    expected = np.mean((one_by_one(TEXTS) - values) ** 2)
    assert measure(labelled(values.tolist()))["validation_loss"] == pytest.approx(
        expected, rel=1e-4
    )
    assert "predicts 2 numbers" in refused([1, 2, 3, 4, 5])


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
@pytest.mark.parametrize(
    "pair",
    [
        ("0", "1"),
        ("-1", "1"),
        ("no", "yes"),
        ("unrelated", "related"),
        ("mismatch", "match"),
        ("wrong", "correct"),
    ],
)
def test_single_score_keeps_its_head_for_two_classes(pair, ending):
    write_model(width=1)
    scores, flags = one_by_one(TEXTS)[:, 0], np.array([1, 0, 0, 1, 1])
    write_model(width=1, ending=ending)
    result = measure(labelled(pair[flag] for flag in flags))
    assert result["classes"] == list(pair)
    assert result["validation_loss"] == pytest.approx(binary_cross_entropy(scores, flags), rel=1e-4)
    expected = np.stack([sigmoid(-scores), sigmoid(scores)], axis=1)
    assert_allclose(probabilities("tuned.onnx", *TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("known", "labels", "classes"),
    [
        (NLI, ["Neutral", "other", "neutral", "another", "other"], [*NLI, "another", "other"]),
        (["0", "1", "2"], [1, 7, 1, 7, 2], ["0", "1", "2", "7"]),
        (
            ["LABEL_0", "LABEL_1", "LABEL_2"],
            [0, 2, 3, 3, 0],
            ["LABEL_0", "LABEL_1", "LABEL_2", "3"],
        ),
        ([], [0, 1, 2, 3, 3], ["0", "1", "2", "3"]),
        ([], [0, 2, 2, 0, 0], ["0", "1", "2"]),
        (NLI, [0, 1, 2, 0, 1], NLI),
    ],
)
def test_known_classes_keep_their_rows(known, labels, classes):
    write_model(width=3, id2label=names(*known))
    assert measure(labelled(labels))["classes"] == classes
    assert tuned_scores().shape == (5, len(classes))
    assert_allclose(tuned_scores()[:, :3], one_by_one(TEXTS), atol=1e-6)


@pytest.mark.parametrize("labels", [["bad", "good"], [0, 1]])
def test_wholly_different_classes_get_a_new_layer(labels):
    write_model(width=3, id2label=names(*NLI))
    assert measure(labelled((labels * 3)[:5]))["classes"] == list(map(str, labels))
    assert not np.allclose(tuned_scores(), one_by_one(TEXTS)[:, :2])


def test_numbers_that_may_be_positions_or_classes_are_refused():
    write_model(width=3, id2label=names(*NLI))
    assert "may be positions" in refused([0, 2, 0, 2, 0])
    assert measure("data.csv", "--num-classes=2")["classes"] == ["0", "2"]


@pytest.mark.parametrize("labels", [[0, 1, 2, -1, 1], [*NLI, -1, NLI[1]], [0, 1, 2, -100, 1]])
def test_minus_one_beside_all_classes_marks_rows_without_a_label(labels):
    write_model(width=3, id2label=names(*NLI))
    scores, kept = one_by_one(TEXTS)[[0, 1, 2, 4]], [0, 1, 2, 1]
    result = measure(labelled(labels))
    assert (result["classes"], result["rows"]) == (NLI, 4)
    assert result["validation_loss"] == pytest.approx(cross_entropy(scores, kept), rel=1e-4)
    assert report("run", "model.onnx", "data.csv")["accuracy"] == np.mean(scores.argmax(1) == kept)


def test_minus_one_is_a_class_on_a_scale_and_else_refused():
    write_model(width=3)
    assert measure(labelled([-1, 0, 1, 1, 0]))["classes"] == ["-1", "0", "1"]
    assert measure(labelled([-2, -1, 0, 1, 2]))["classes"] == ["-2", "-1", "0", "1", "2"]
    write_model(width=2)
    assert "label -1" in refused([-1, 0, 1, 1, 0])
    assert "label -1" in refused([-1, 0, 1, 2, 0])
    assert measure("data.csv", "--num-classes=4")["classes"] == ["-1", "0", "1", "2"]


@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, lambda tags: str(np.array(tags)), lambda tags: str(tuple(tags)), "|".join],
)
def test_lists_of_labels_train_a_score_for_each_class(spell):
    config = {"problem_type": "multi_label_classification", "id2label": names("art", "fun", "sad")}
    write_model(width=3, **config)
    scores = one_by_one(TEXTS)
    result = measure(labelled(map(spell, TAGS)))
    assert result["validation_loss"] == pytest.approx(binary_cross_entropy(scores, FLAGS), rel=1e-4)
    Path("config.json").unlink()
    assert_allclose(probabilities("tuned.onnx", *TEXTS), sigmoid(scores), atol=1e-5)
    ran = report("run", "tuned.onnx", "data.csv")
    assert ran["accuracy"] == np.mean(((scores > 0) == FLAGS).all(1))
    chosen = [np.array(["art", "fun", "sad"])[row > 0].tolist() for row in scores]
    assert [row["labels"] for row in ran["predictions"]] == chosen
    lines = succeed("run", "tuned.onnx", *TEXTS).out.splitlines()
    assert [line.split("\t")[0] for line in lines] == list(map(", ".join, chosen))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(TAGS, ["art", "fun", "sad"]), (FLAGS.astype(float).tolist(), ["0", "1", "2"])],
)
def test_json_lists_make_any_model_multi_label(labels, classes):
    write_model()
    rows = [{"text": text, "labels": label} for text, label in zip(TEXTS, labels, strict=True)]
    Path("data.json").write_text(json.dumps(rows))
    result = measure("data.json")
    assert result["classes"] == classes
    expected = binary_cross_entropy(tuned_scores(), FLAGS)
    assert result["validation_loss"] == pytest.approx(expected, rel=1e-4)


def test_multi_label_model_stays_one_with_a_label_in_each_row():
    write_model(problem_type="multi_label_classification", id2label=names("art", "fun"))
    expected = binary_cross_entropy(one_by_one(TEXTS), np.eye(2)[[0, 1, 0, 0, 1]])
    result = measure(labelled(["art", "fun", "art", "art", "fun"]))
    assert result["validation_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("separator", [";", "|", ", ", " "])
def test_joined_labels_are_refused_until_the_loss_says_what_they_are(separator):
    write_model()
    assert "several labels or one" in refused(map(separator.join, TAGS))
    assert measure("data.csv", "--loss=binary_cross_entropy")["classes"] == ["art", "fun", "sad"]
    assert len(measure("data.csv", "--loss=cross_entropy")["classes"]) == 5


def test_names_with_commas_levels_or_brackets_are_classes():
    write_model()
    labels = ["[deleted]", "Food, drink", "news|other", "sport|other", "sport|tennis"]
    assert measure(labelled(labels))["classes"] == labels


def test_lists_that_are_no_sets_of_classes_are_refused():
    write_model()
    assert "repeats a class" in refused([["O", "O", "B"], *TAGS[1:]])
    assert "list of scores" in refused([[0.2, 0.8]] * 5)
    assert "neither one label nor a list" in refused([{"art": 1}] * 5)
    write_model(ending="Softmax")
    assert "Softmax" in refused(TAGS)


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax"])
def test_run_applies_softmax_once(ending):
    write_model(id2label=names("no", "yes"))
    expected = softmax(one_by_one(TEXTS))
    write_model(ending=ending, id2label=names("no", "yes"))
    assert_allclose(probabilities("model.onnx", *TEXTS), expected, atol=1e-5)


def test_logits_that_happen_to_sum_to_one_are_still_logits():
    pooling = """mean = ReduceMean<axes = [1], keepdims = 0>(tokens)
        pooled = Sub(mean, mean)"""
    write_model(pooling, id2label=names("no", "yes"))
    model = onnx.load("model.onnx")
    (bias,) = [tensor for tensor in model.graph.initializer if tensor.name == "bias"]
    bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([0.25, 0.75]), "bias"))
    onnx.save(model, "model.onnx")
    assert_allclose(probabilities("model.onnx", "good"), softmax(np.array([[0.25, 0.75]])))
