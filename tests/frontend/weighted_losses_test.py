"""Class weights, row weights and label smoothing, and the measures of a loss function."""

import numpy as np
import pytest
import torch
from models import (
    assert_close,
    examples,
    make_trainer,
    mlp,
    mlp_weights,
    normal,
    onnx_runtime,
    softmax,
)
from torch.nn import functional

import benday
from benday import loss

ROWS = 13
X, CLASSES = examples(ROWS)["x"], np.where(np.arange(ROWS) == 4, -100, examples(ROWS)["labels"])
SOFT, FLAGS = softmax(normal(ROWS, 3)), (normal(ROWS, 3) > 0).astype(np.float32)
# Their sum is below 1, where a guard against a count of 0 would show.
OF_ROWS, OF_CLASSES = np.abs(normal(ROWS, seed=1)) / 50, [0.2, 1.0, 3.5]
BY_ROW, BY_CLASS = torch.tensor(OF_ROWS), torch.tensor(OF_CLASSES)
BOTH = {"class_weights": OF_CLASSES, "label_smoothing": 0.2}


def weighted_mean(losses):
    return (losses.reshape(ROWS, -1).mean(1) * BY_ROW).sum() / BY_ROW.sum()


def of_everything(scores, labels):
    losses = functional.cross_entropy(
        scores, labels, BY_CLASS, reduction="none", label_smoothing=0.2
    )
    return (losses * BY_ROW).sum() / (BY_ROW * BY_CLASS[labels.clamp(0)])[labels >= 0].sum()


def like_pytorch(scores, labels):
    return functional.cross_entropy(scores, labels, BY_CLASS, label_smoothing=0.2)


def binary(scores, labels):
    return weighted_mean(
        functional.binary_cross_entropy_with_logits(
            scores, 0.8 * labels + 0.1, pos_weight=BY_CLASS, reduction="none"
        )
    )


CASES = {
    "classes": (loss.cross_entropy(**BOTH), CLASSES, like_pytorch),
    "probabilities": (loss.cross_entropy(**BOTH), SOFT, like_pytorch),
    "rows": (loss.cross_entropy(row_weights="w", **BOTH), CLASSES, of_everything),
    "binary": (loss.binary_cross_entropy(row_weights="w", **BOTH), FLAGS, binary),
    "mse": (loss.mse(row_weights="w"), SOFT, lambda y, t: weighted_mean((y - t) ** 2)),
    "l1": (loss.l1(row_weights="w"), SOFT, lambda y, t: weighted_mean((y - t).abs())),
}


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("cut", [{}, {"accumulate": 3}, {"replicas": 2}])
@pytest.mark.parametrize("case", CASES)
def test_losses_and_gradients_are_pytorchs(case, cut, in_function):
    stock, labels, formula = CASES[case]
    weights = {
        name: torch.tensor(value, requires_grad=True) for name, value in mlp_weights().items()
    }
    hidden = torch.tanh(torch.tensor(X) @ weights["fc1.weight"].T + weights["fc1.bias"])
    wanted = formula(hidden @ weights["fc2.weight"].T + weights["fc2.bias"], torch.tensor(labels))
    wanted.backward()
    batch = {"x": X, "labels": labels} | ({"w": OF_ROWS} if stock.row_weights else {})
    given = (lambda builder, outputs: builder.loss(stock, outputs[0])) if in_function else stock
    trainer = make_trainer(loss=given, **cut)
    assert_close(trainer.gradients(batch), {name: w.grad.numpy() for name, w in weights.items()})
    assert trainer.evaluate(batch, 5, progress=False)["loss"] == pytest.approx(wanted.item(), 1e-5)
    assert trainer.step(batch) == pytest.approx(wanted.item(), 1e-5)


@pytest.mark.parametrize(
    ("stock", "rows", "cause"),
    [
        (loss.cross_entropy(class_weights=[1, 2]), None, "2 class weights for 3 classes"),
        (loss.cross_entropy(class_weights=[1, -2, 1]), None, "0 or more"),
        (loss.cross_entropy(label_smoothing=1), None, "below 1"),
        (loss.StockLoss("mse", label_smoothing=0.1), None, "takes neither"),
        (loss.cross_entropy(row_weights="w"), -OF_ROWS, "row weight"),
        (loss.cross_entropy(row_weights="w"), OF_ROWS[:2], "one for each row"),
    ],
)
def test_refusals(stock, rows, cause):
    batch = {"x": X, "labels": CLASSES} | ({} if rows is None else {"w": rows})
    with pytest.raises(benday.Error, match=cause):
        make_trainer(loss=stock).step(batch)


def doubled(builder, outputs):
    return builder.op("Mul", builder.loss("cross_entropy", outputs[0]), 2.0)


def by_hand(builder, outputs):
    return builder.op(
        "SoftmaxCrossEntropyLoss", outputs[0], builder.input("labels", np.int64), ignore_index=-100
    )


@pytest.mark.parametrize("cut", [{}, {"accumulate": 3}])
@pytest.mark.parametrize("function", [doubled, by_hand])
def test_a_loss_function_keeps_the_accuracy(function, cut):
    right = onnx_runtime(mlp(), {"x": X})["y"].argmax(1) == CLASSES
    wanted = pytest.approx(right.sum() / (ROWS - 1))
    trainer = make_trainer(loss=function, optimizer=benday.optim.SGD(0), **cut)
    data = {"x": X, "labels": CLASSES}
    (epoch,) = trainer.fit(data, 5, validation=data, progress=False)
    assert (epoch["accuracy"], epoch["validation_accuracy"]) == (wanted, wanted)
