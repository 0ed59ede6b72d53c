"""Labelled text: its sources, its measures and its weights."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from subjects import STILL, TOPICS, labelled, output_for, write_csv, write_encoder
from tests.cli.command import refusal, report, succeed
from tests.frontend.models import softmax

import benday

HEADER, NAMES = ["text", "label"], [*TOPICS]


def logits(rows, model="tuned.onnx"):
    return np.array([output_for(model, row[0], "logits") for row in rows])


def test_measures_of_classes():
    write_encoder()
    rows = labelled(90, noise=0.4)
    succeed(
        "train", "encoder", write_csv("data.csv", HEADER, rows), "--epochs=8", "--out=tuned.onnx"
    )
    found = report("evaluate", "tuned.onnx", "data.csv")
    wanted, said = [label for _, label in rows], np.take(NAMES, logits(rows).argmax(1))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(wanted, said))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(wanted, said, average="macro"))
    assert found["by_class"][0]["f1"] == pytest.approx(
        min(metrics.f1_score(wanted, said, average=None))
    )
    matrix = metrics.confusion_matrix(wanted, said) * (1 - np.eye(3))
    assert found["confusions"][0]["rows"] == matrix.max() > 0
    assert all(
        dict(rows)[row["text"]] == row["label"] != row["predicted"] for row in found["worst"]
    )
    assert "Commonest confusions" in succeed("evaluate", "tuned.onnx", "data.csv").out


def test_several_classes_in_a_row():
    write_encoder()
    rows = [(text, f"{label}|long" if len(text) > 17 else label) for text, label in labelled(60)]
    data = write_csv("data.csv", HEADER, rows)
    result = report(
        "train", "encoder", data, "--task=multi-label", "--epochs=15", "--out=tuned.onnx"
    )
    flags = [[name in label.split("|") for name in result["classes"]] for _, label in rows]
    found, said = report("evaluate", "tuned.onnx", data), logits(rows) > 0
    assert found["f1"] == pytest.approx(metrics.f1_score(flags, said, average="micro"))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(flags, said, average="macro"))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(flags, said))


@pytest.mark.parametrize("column", ["label", "rating"])
def test_scores_are_a_regression(column):
    write_encoder()
    rows = [(text, len(text) / 7 + (i % 3) / 100) for i, (text, _) in enumerate(labelled(60))]
    data = write_csv("data.csv", ["text", column], rows)
    result = report(
        "train", "encoder", data, f"--validation={data}", "--epochs=3", "--out=tuned.onnx"
    )
    wanted, said = [score for _, score in rows], logits(rows)[:, 0]
    assert result["task"] == "regression"
    assert {
        key: result["validation"][key] for key in ("mae", "pearson", "spearman")
    } == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(wanted, said),
            "pearson": stats.pearsonr(wanted, said)[0],
            "spearman": stats.spearmanr(wanted, said)[0],
        },
        abs=1e-3,
    )


def test_every_source_gives_one_result():
    write_encoder()
    rows = labelled(30)
    texts, labels = zip(*rows, strict=True)
    wanted = report(
        "train", "encoder", write_csv("data.csv", HEADER, rows), "--epochs=2", "--out=a.onnx"
    )
    described = {"info": {"features": {"label": {"names": NAMES, "_type": "ClassLabel"}}}}
    numbered = pa.table({"text": texts, "label": [*map(NAMES.index, labels)]})
    pq.write_table(
        numbered.replace_schema_metadata({"huggingface": json.dumps(described)}), "data.parquet"
    )
    columns = {"text": np.array(texts), "label": list(labels)}
    for data in ["data.parquet", columns, pa.table(columns), pa.table(columns).to_pylist()]:
        steps = []
        result = benday.train(
            "encoder", data, "b.onnx", epochs=2, threads=1, callbacks=[steps.append]
        )
        assert (result["classes"], result["epochs"], len(steps)) == (NAMES, wanted["epochs"], 4)
    assert benday.evaluate("b.onnx", columns) == report("evaluate", "a.onnx", "data.csv")


def test_faults_in_parquet_and_in_calls(monkeypatch):
    write_encoder()
    pq.write_table(
        pa.table({"text": ["rain", "tea", "sun"], "label": [1.0, 0.0, np.nan]}), "gap.parquet"
    )
    assert "line 3 of 'gap.parquet' has no label" in refusal(
        "train", "encoder", "gap.parquet", "--out=a.onnx"
    )
    write_csv("text.parquet", HEADER, labelled(3))
    assert "as Parquet" in refusal("train", "encoder", "text.parquet", "--out=a.onnx")
    with pytest.raises(benday.Error, match="--epoch=2"):
        benday.train("encoder", "gap.parquet", "a.onnx", epoch=2)
    with pytest.raises(benday.Error, match="differ in length"):
        benday.train("encoder", {"text": ["a"], "label": []}, "a.onnx")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "pip install 'benday[parquet]'" in refusal(
        "train", "encoder", "gap.parquet", "--out=a.onnx"
    )


@pytest.mark.parametrize("flag", [["balanced"], ["food=3", "Travel=0.5"]])
def test_weights_and_smoothing(flag):
    write_encoder()
    rows = [(*row, i % 4) for i, row in enumerate(labelled(45)) if i < 12 or row[1] != "food"]
    data = write_csv("data.csv", [*HEADER, "trust"], rows)
    flags = ["--row-weights=trust", "--label-smoothing=0.1", "--class-weights", *flag]
    result = report("train", "encoder", data, *flags, *STILL, "--out=tuned.onnx")
    labels, of_rows = np.array([(NAMES.index(label), trust) for _, label, trust in rows]).T
    of_classes = (
        len(rows) / 3 / np.bincount(labels) if flag == ["balanced"] else np.array([3, 0.5, 1])
    )
    losses = -(
        (0.9 * np.eye(3)[labels] + 0.1 / 3) * of_classes * np.log(softmax(logits(rows)))
    ).sum(1)
    assert result["loss"] == pytest.approx(losses @ of_rows / (of_classes[labels] @ of_rows), 1e-4)


def test_a_new_layer_starts_as_good_as_a_logistic_regression():
    write_encoder(pretrained=True)
    rows, unseen = labelled(60), labelled(90, seed=1)
    result = succeed("train", "encoder", write_csv("data.csv", HEADER, rows), "--out=tuned.onnx")
    assert "starts from a fit to 60 labels" in result.err
    x, new = (
        [output_for("encoder/model.onnx", t, "last_hidden_state").mean(0) for t, _ in part]
        for part in (rows, unseen)
    )
    wanted = [label for _, label in unseen]
    baseline = LogisticRegression(C=10).fit(x, [label for _, label in rows]).score(new, wanted)
    assert np.mean(np.take(NAMES, logits(unseen).argmax(1)) == wanted) >= baseline - 0.02 > 0.5


def test_no_epoch_is_kept_that_is_worse_than_that_start():
    write_encoder(pretrained=True)
    data = write_csv("data.csv", HEADER, labelled(90))
    flags = ["--validation=0.3", "--epochs=1", "--lr=30", "--out=tuned.onnx"]
    result = report("train", "encoder", data, *flags)
    assert result["best_epoch"] == 0
    assert result["validation"]["accuracy"] > result["epochs"][0]["validation_accuracy"]
