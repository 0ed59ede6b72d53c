"""Stock and custom losses, and their gradients, against PyTorch."""

import numpy as np
import pytest
import torch
from models import assert_close, make_trainer, normal, parse, softmax
from torch.nn import functional

import benday
from benday import loss as losses


def linear_model(rank=2, last="Identity"):
    declared = f"float[{', '.join('abcd'[: rank - 1])}, 4]"
    return parse(
        f"({declared} x) => ({declared} y) {{scores = MatMul(x, weight) y = {last}(scores)}}",
        {"weight": normal(4, 4)},
    )


def assert_matches(loss, torch_loss, batch, last="Identity"):
    weight = torch.tensor(normal(4, 4), requires_grad=True)
    x, *others = map(torch.tensor, batch.values())
    expected = torch_loss(x @ weight, *others)
    expected.backward()
    for device in ["cpu", "reference"]:
        trainer = make_trainer(linear_model(x.ndim, last), loss=loss, device=device)
        assert_close(trainer.gradients(batch), {"weight": weight.grad.numpy()}, 1e-4)
        assert trainer.step(batch) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("loss", [torch.nn.CrossEntropyLoss(), functional.mse_loss, None])
def test_pytorchs_own_loss_is_refused_with_what_to_give(loss):
    with pytest.raises(benday.Error, match="a name such as 'cross_entropy'"):
        make_trainer(loss=loss)


def test_pytorchs_own_model_is_refused_with_what_to_give():
    class Network(torch.nn.Module):
        pass

    with pytest.raises(benday.Error, match=r"torch\.onnx\.export"):
        make_trainer(Network())


def classes(count, *shape):
    labels = np.random.default_rng(0).integers(0, count, shape)
    labels.flat[::3] = -100
    return labels


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("scale", [1, 200])
def test_cross_entropy_is_on_logits_and_ignores_labels(last, scale):
    batch = {"x": normal(7, 4, scale=scale), "labels": classes(4, 7)}
    assert_matches("cross_entropy", functional.cross_entropy, batch, last)


def test_cross_entropy_takes_classes_from_the_last_axis():
    batch = {"x": normal(2, 5, 4), "labels": classes(4, 2, 5)}
    assert_matches("cross_entropy", lambda y, t: functional.cross_entropy(y.mT, t), batch)


def test_cross_entropy_along_a_given_axis():
    batch = {"x": normal(2, 3, 5, 4), "labels": classes(3, 2, 5, 4)}
    assert_matches(losses.cross_entropy(axis=1), functional.cross_entropy, batch)


def test_cross_entropy_of_probabilities():
    batch = {"x": normal(7, 4), "labels": softmax(normal(7, 4, seed=1))}
    assert_matches("cross_entropy", functional.cross_entropy, batch)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_two_classes_as_scikit_learn_exports_them(loss):
    model = parse(
        """(float[n, 4] x) => (int64[n] label, float[n, 2] y) {
            z = MatMul(x, weight) p = Sigmoid(z) q = Sub(unity, p) y = Concat<axis = 1>(q, p)
            label = ArgMax<axis = 1, keepdims = 0>(y)}""",
        {"weight": normal(4, 1), "unity": np.float32(1)},
    )
    x, labels = normal(7, 4, scale=9), np.arange(7) % 2
    weight = torch.tensor(normal(4, 1), requires_grad=True)
    expected = functional.binary_cross_entropy_with_logits(
        (torch.tensor(x) @ weight)[:, 0], torch.tensor(labels).float()
    )
    expected.backward()
    batch = {"x": x, "labels": labels if loss == "cross_entropy" else np.eye(2)[labels]}
    trainer = make_trainer(model, loss=loss)
    assert_close(trainer.gradients(batch), {"weight": weight.grad.numpy()}, 1e-4)
    assert trainer.step(batch) == pytest.approx(expected.item(), rel=1e-5)


def test_cross_entropy_without_counted_labels_is_zero():
    trainer = make_trainer(linear_model())
    batch = {"x": normal(3, 4), "labels": np.full(3, -100)}
    assert not trainer.gradients(batch)["weight"].any()
    assert trainer.step(batch) == 0


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
@pytest.mark.parametrize("scale", [0, 1, 200])
def test_binary_cross_entropy(last, scale):
    batch = {"x": normal(7, 4, scale=scale), "labels": softmax(normal(7, 4, seed=1))}
    assert_matches("binary_cross_entropy", functional.binary_cross_entropy_with_logits, batch, last)


def test_binary_cross_entropy_ignores_labels():
    def expected(y, labels):
        kept = labels != -100
        return functional.binary_cross_entropy_with_logits(y[kept], labels[kept].float())

    batch = {"x": normal(7, 4), "labels": classes(2, 7, 4)}
    assert_matches(losses.binary_cross_entropy(), expected, batch)


@pytest.mark.parametrize(
    ("name", "peer"), [("mse", functional.mse_loss), ("l1", functional.l1_loss)]
)
def test_regression_keeps_the_last_activation(name, peer):
    batch = {"x": normal(7, 4), "labels": normal(7, 4, seed=1)}
    assert_matches(name, lambda y, labels: peer(y.sigmoid(), labels), batch, "Sigmoid")


def test_labels_never_broadcast():
    with pytest.raises(benday.Error, match=r"labels have shape \[4\]"):
        make_trainer(linear_model(), loss="mse").step({"x": normal(4, 4), "labels": normal(4)})


def test_labels_may_have_another_name():
    batch = {"x": normal(7, 4), "wanted": normal(7, 4, seed=1)}
    assert_matches(losses.l1(labels="wanted"), functional.l1_loss, batch)


def test_function_builds_a_loss_from_ops_and_stock_losses():
    def build(builder, outputs):
        squares = builder.op("Mul", builder.op("Pow", outputs[0], 2.0), builder.input("weights"))
        penalty = builder.op("Mul", builder.op("ReduceMean", squares, keepdims=False), 0.1)
        return builder.op("Add", builder.loss("cross_entropy", outputs[0]), penalty)

    def expected(y, labels, weights):
        return functional.cross_entropy(y, labels) + 0.1 * (y**2 * weights).mean()

    batch = {"x": normal(7, 4), "labels": classes(4, 7), "weights": normal(7, 1)}
    assert_matches(build, expected, batch)


def test_exception_in_a_loss_function_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        make_trainer(loss=lambda builder, outputs: 1 / 0)
