"""Tables of numbers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn.datasets import load_wine
from subjects import STILL, write_csv, write_network
from tests.cli.command import refusal, report, succeed
from tests.frontend.models import normal, onnx_runtime, parse

from benday._cli.columns import Layout
from benday._cli.data_files import DataFile
from benday._cli.jobs.number_tables import as_numbers, read_numbers

WINE = load_wine()
X, NAMES = WINE.data.astype(np.float32), WINE.target_names[WINE.target]
HEADER = [*(f"{name} (mg/l)" for name in WINE.feature_names), "cultivar"]
ROWS = [[*row, name] for row, name in zip(WINE.data, NAMES, strict=True)]


def test_scaling_is_in_the_graph_and_does_not_train():
    model, data = write_network(13, 3), write_csv("wine.csv", HEADER, ROWS)
    succeed("train", model, data, *STILL, "--out=still.onnx")
    standard = onnx_runtime(model, {"x": (X - X.mean(0)) / X.std(0)})["y"]
    np.testing.assert_allclose(onnx_runtime("still.onnx", {"x": X})["y"], standard, atol=1e-4)
    result = report("train", model, data, "--validation=0.2", "--out=tuned.onnx")
    assert (result["parameters"], result["validation_rows"]) == (13 * 16 + 16 + 16 * 3 + 3, 36)
    scores = onnx_runtime("tuned.onnx", {"x": X})["y"]
    assert np.mean(np.take(result["classes"], scores.argmax(1)) == NAMES) > 0.95

    # Columns go by their names, and a trained file is not scaled again.
    other = write_csv(
        "other.csv", ["id", *HEADER[-2::-1]], [[i, *row[-2::-1]] for i, row in enumerate(ROWS)]
    )
    said = [row["label"] for row in report("run", "tuned.onnx", other)["predictions"]]
    assert said == list(np.take(result["classes"], scores.argmax(1)))
    succeed("train", "tuned.onnx", data, *STILL, "--out=again.onnx")
    np.testing.assert_array_equal(onnx_runtime("again.onnx", {"x": X})["y"], scores)


def test_large_targets():
    x = normal(200, 3) * [1, 1e3, 1e-3] + [0, 5e4, 0]
    prices = np.round(3e5 + 5e4 * x[:, 0] + 20 * (x[:, 1] - 5e4))
    np.savetxt("houses.txt", np.column_stack([x, prices]))
    result = report(
        "train", write_network(3, 1), "houses.txt", "--validation=0.2", "--out=tuned.onnx"
    )
    errors = onnx_runtime("tuned.onnx", {"x": x.astype(np.float32)})["y"][:, 0] - prices
    assert result["task"] == "regression"
    assert result["validation"]["rmse"] < 0.1 * prices.std() > errors.std()


def test_a_model_that_was_trained_on_the_raw_columns_keeps_them():
    weights = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), np.eye(3)[WINE.target])[
        0
    ].astype("f4")
    graph = "(float[n, 13] x) => (float[n, 3] y) { y = Gemm(x, w, b) }"
    onnx.save(parse(graph, {"w": weights[:-1], "b": weights[-1]}), "fitted.onnx")
    assert (
        report("train", "fitted.onnx", write_csv("wine.csv", HEADER, ROWS), *STILL, "--out=a.onnx")[
            "accuracy"
        ]
        > 0.95
    )


@pytest.mark.parametrize(
    "content",
    [
        'a,b,label\n"1,065.5",2,x\n"3,000",4.25,y\n',
        "a;b;label\n1.065,5;2;x\n3.000;4,25;y\n",
        "a;b;note;label\n1\xa0065,5;2;dry;x\n3\xa0000;4,25;late;y\n",
    ],
)
def test_numbers_as_spreadsheets_save_them(content):
    Path("data.csv").write_text(content)
    table = read_numbers(DataFile(Path("data.csv")), Layout(), 2, [], predicting=False)
    assert as_numbers(table.texts).tolist() == [[1065.5, 2], [3000, 4.25]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,label\n1,2,x\n3,,y\n5,6,y\n", "line 3 of 'data.csv' has no value for 'b'"),
        ("1,,x\n3,4,y\n5,6,y\n", "line 1 of 'data.csv' has no value for column 2"),
        ("a,b,label\n1,2,x\n3,NaN,y\n5,6,y\n", "line 3 of 'data.csv' has 'NaN' for 'b'"),
        ("a,b,label\n1,2,x\n3,4,y,9\n5,6,y\n", "line 3 of 'data.csv' has 4 fields"),
        ("a,b,label\n1,2,x\n3,4\n5,6,y\n", "line 3 of 'data.csv' has no label"),
        ('a,b,label\n1,"2,500",x\n3,4,y\n', "line 2 of 'data.csv' has '2,500', whose comma"),
        ("a,b,c,label\n1,2,3,x\n4,5,6,y\n", "the model takes 2 numbers, and there are 3 columns"),
    ],
)
def test_faults_name_their_line(content, cause):
    Path("data.csv").write_text(content)
    assert cause in refusal("train", write_network(2, 2), "data.csv", "--out=a.onnx")


def test_a_table_without_its_labels_can_be_run_but_not_measured():
    succeed(
        "train", write_network(13, 3), write_csv("wine.csv", HEADER, ROWS), *STILL, "--out=a.onnx"
    )
    bare = write_csv("bare.csv", HEADER[:-1], [row[:-1] for row in ROWS])
    assert "no column of labels" in refusal("evaluate", "a.onnx", bare)
    assert len(report("run", "a.onnx", bare)["predictions"]) == len(ROWS)
