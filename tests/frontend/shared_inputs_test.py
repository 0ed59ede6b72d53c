"""Inputs without rows go whole to every batch and part, and one row upsets no statistics."""

import numpy as np
import pytest
from models import assert_close, initializers, make_trainer, normal, onnx_runtime, parse

import benday
from benday.optim import SGD

WEIGHT = normal(4, 4)


def scaled(batch, declared):
    return parse(
        f"""(float{declared} scale, float[{batch}, 4] x) => (float[{batch}, 4] y) {{
            z = MatMul(x, weight) y = Mul(z, scale)}}""",
        {"weight": WEIGHT},
    )


def assert_one_step(trainer, data, scale):
    error = data["x"] @ WEIGHT * scale - data["labels"]
    assert trainer.evaluate(data, 3, progress=False)["loss"] == pytest.approx(np.mean(error**2))
    trainer.fit(data, len(error), progress=False)
    slope = data["x"].T @ (2 * error * scale) / error.size
    assert_close(trainer.parameters(), {"weight": WEIGHT - slope})


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize(
    ("batch", "declared", "shape", "rows"),
    [
        ("n", "", (), 7),
        ("n", "[4]", (4,), 7),
        ("n", "[4]", (4,), 4),
        ("n", "[1, 4]", (1, 4), 7),
        ("n", "[width]", (4,), 7),
        ("n", "[width]", (4,), 4),
        ("n", "[?]", (4,), 4),
        (2, "[4]", (4,), 7),
        (2, "[4]", (4,), 4),
        (4, "[4]", (4,), 7),
    ],
)
def test_an_input_without_rows_is_neither_cut_nor_shuffled(
    batch, declared, shape, rows, accumulate
):
    scale = normal(*shape, seed=1)
    data = {"scale": scale, "x": normal(rows, 4), "labels": normal(rows, 4, seed=2)}
    trainer = make_trainer(
        scaled(batch, declared), loss="mse", optimizer=SGD(1), accumulate=accumulate
    )
    assert_one_step(trainer, data, scale)


@pytest.mark.parametrize("declared", ["[n, 1]", "[other, 1]", "[?, 1]"])
def test_an_input_with_rows_is_cut_whatever_its_axis_is_called(declared):
    data = {"scale": normal(7, 1), "x": normal(7, 4), "labels": normal(7, 4, seed=2)}
    trainer = make_trainer(scaled("n", declared), loss="mse", optimizer=SGD(1), accumulate=2)
    with pytest.raises(benday.Error, match=r"has \d rows, but '\w+' has \d"):
        trainer.fit(data | {"scale": normal(6, 1)})
    assert_one_step(trainer, data, data["scale"])


@pytest.mark.parametrize("axis", ["samples", "s1"])
def test_an_input_that_may_or_may_not_have_rows_is_refused_if_it_is_as_long(axis):
    model = parse(
        f"""(float[batch, 4] x, float[{axis}, 4] context) => (float[batch, 4] y) {{
            mean = ReduceMean<axes = [0]>(context) s = Add(x, mean) y = MatMul(s, weight)}}""",
        {"weight": WEIGHT},
    )
    data = {"x": normal(6, 4), "context": normal(5, 4), "labels": normal(6, 4, seed=1)}
    trainer = make_trainer(model, loss="mse")
    expected = np.mean((onnx_runtime(model, data)["y"] - data["labels"]) ** 2)
    assert trainer.evaluate(data, 2, progress=False)["loss"] == pytest.approx(expected)
    with pytest.raises(benday.Error, match=r"'context'.*unclear"):
        trainer.fit(data | {"context": normal(6, 4)}, 2)


def normalising(batch="n"):
    ones, zeros = np.ones(2, np.float32), np.zeros(2, np.float32)
    return parse(
        f"""(float[{batch}, 2] x) => (float[{batch}, 2] y) {{
            y, m, v = BatchNormalization<training_mode = 1>(x, weight, bias, mean, variance)}}""",
        {"weight": ones, "bias": zeros, "mean": zeros, "variance": ones},
    )


def statistics(trainer, folder):
    trainer.export(folder / "out.onnx")
    stored = initializers(folder / "out.onnx")
    return stored["mean"], stored["variance"]


@pytest.mark.parametrize("batch", ["n", 32])
@pytest.mark.parametrize("rows", [33, 34, 35])
def test_a_short_last_batch_does_not_shrink_the_running_variance(rows, batch, tmp_path):
    data = {"x": normal(rows, 2), "labels": normal(rows, 2, seed=1)}
    trainer = make_trainer(normalising(batch), loss="mse")
    trainer.fit(data, 32, epochs=60, progress=False)
    assert trainer.steps == 120
    np.testing.assert_allclose(statistics(trainer, tmp_path)[1], data["x"].var(0), rtol=0.15)


def test_nor_do_small_parts(tmp_path):
    data = {"x": normal(64, 2), "labels": normal(64, 2, seed=1)}
    trainer = make_trainer(normalising(), loss="mse", accumulate=16)
    variances = []
    for _ in range(40):
        trainer.fit(data, 32, progress=False)
        variances.append(statistics(trainer, tmp_path)[1])
    np.testing.assert_allclose(np.mean(variances, 0), data["x"].var(0), rtol=0.15)


@pytest.mark.parametrize("batch", ["n", 4])
def test_a_single_row_is_normalised_by_the_running_statistics(batch, tmp_path):
    trainer = make_trainer(normalising(batch), loss="mse", optimizer=SGD(0))
    trainer.step({"x": normal(4, 2), "labels": normal(4, 2)})
    mean, variance = statistics(trainer, tmp_path)
    row = {"x": normal(1, 2), "labels": normal(1, 2, seed=1)}
    expected = np.mean(((row["x"] - mean) / np.sqrt(variance + 1e-5) - row["labels"]) ** 2)
    assert trainer.fit([row], progress=False)[0]["loss"] == pytest.approx(expected, 1e-5)
    np.testing.assert_array_equal(statistics(trainer, tmp_path), (mean, variance))
