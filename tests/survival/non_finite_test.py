"""A value that is not finite stops the run, is traced to its origin, and replaces no file."""

import numpy as np
import pytest
from support import assert_same_bits, make_trainer, parse

import benday
from benday.optim import SGD, Adam

ONES = np.ones((4, 4), np.float32)


def regression(body, dtype=np.float32, opset=17, **constants):
    """`body` goes from h, which starts as x, to y."""
    element = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    text = f"({element}[n, 4] x) => ({element}[n, 4] y) {{h = MatMul(x, w) {body}}}"
    return parse(text, {"w": np.eye(4, dtype=dtype)} | constants, opset)


def regressor(model, **options):
    return make_trainer(model, **{"loss": "mse", "train": ["w"], "optimizer": SGD(1e-3)} | options)


def batch(last_row=1.0):
    x = ONES.copy()
    x[-1] = last_row
    return {"x": x, "labels": 0 * ONES}


def refusal(trainer, data):
    before, steps = trainer.parameters(), trainer.steps
    with pytest.raises(benday.Error, match="not finite") as error:
        trainer.step(data)
    assert_same_bits(trainer.parameters(), before)
    assert trainer.steps == steps
    return str(error.value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"device": "reference"},
        {"device": "ipu_sim"},
        {"accumulate": 2},
        {"accumulate": 3},
        {"replicas": 2, "accumulate": 2},
        {"clip_norm": 1},
        {"memory_budget": 1 << 20},
    ],
    ids=str,
)
def test_fit_stops_before_the_update_and_names_the_step_and_the_op(options):
    model = regression("a = Relu(h) b = Log(h) c = Add(a, b) y = Tanh(c)")
    stopped, expected = regressor(model, **options), regressor(model, **options)
    with pytest.raises(benday.Error, match=r"step 3: .*not finite.*first op.* Log 'b'"):
        stopped.fit([batch(), batch(), batch(-1), batch()])
    expected.fit([batch(), batch()])
    assert stopped.step(batch()) == expected.step(batch())
    assert_same_bits(stopped.parameters(), expected.parameters())


@pytest.mark.parametrize("opset", [7, 13, 21])
@pytest.mark.parametrize(
    ("body", "last_row", "blamed"),
    [
        ("a = Exp(h) y = Sub(a, a)", 100, "Exp 'a'"),
        ("y = Reciprocal(h)", 0, "Reciprocal 'y'"),
        ("a = Sqrt(h) b = Log(h) y = Add(b, a)", -1, "Sqrt 'a'"),
        # The first infinity does no harm.
        ("a = Log(h) b = Exp(a) c = Div(b, h) y = Neg(c)", 0, "Div 'c'"),
        ("a = Neg(h) y = Log(a)", 3e38, "Log 'y'"),  # Large is still finite.
        ("y = Neg(h)", np.nan, "the input 'x' already .* MatMul 'h'"),
        ("y = Neg(h)", 1e30, "first op to give such a value is (?!Neg|MatMul)"),  # The loss.
    ],
)
def test_the_origin_is_found(body, last_row, blamed, opset):
    with pytest.raises(benday.Error, match=blamed):
        regressor(regression(body, opset=opset)).step(batch(last_row))


def test_a_mask_of_minus_infinity_is_not_blamed():
    mask = np.float32([0, 0, 0, -np.inf])
    model = regression("m = Identity(mask) a = Exp(h) b = Add(m, a) y = Softmax(b)", mask=mask)
    assert "Exp 'a'" in refusal(regressor(model), batch([100, 0, 0, 0]))


def test_faulty_labels_and_initializers_are_named():
    trainer = regressor(regression("y = Neg(h)"))
    assert "the input 'labels'" in refusal(trainer, batch() | {"labels": np.inf * ONES})
    trainer = regressor(regression("y = Mul(h, scale)", scale=np.float32(np.nan)))
    assert "initializer 'scale'" in refusal(trainer, batch())


def test_a_half_model_is_traced_in_the_precision_that_it_trains_in():
    model = regression("a = Exp(h) b = Neg(a) y = Sqrt(b)", np.float16)
    assert "Sqrt 'y'" in refusal(regressor(model), batch(20))  # Exp would overflow in float16.


def test_a_double_model_is_traced_in_doubles():
    model = regression("a = Exp(h) b = Neg(a) y = Sqrt(b)", np.float64)
    assert "Sqrt 'y'" in refusal(regressor(model), batch(200))


def test_an_op_deep_in_a_long_model_is_found():
    chain = " ".join(f"t{i + 1} = {'Log' if i == 400 else 'Neg'}(t{i})" for i in range(600))
    model = regression(f"t0 = Identity(h) {chain} y = Identity(t600)")
    assert "Log 't401'" in refusal(regressor(model), batch(-1))


def test_sequences_are_seen_through():
    model = regression(
        "a = Log(h) s = SequenceConstruct(h, a) y = SequenceAt(s, one)", one=np.int64(1)
    )
    assert "Log 'a'" in refusal(regressor(model), batch(-1))


@pytest.mark.parametrize("accumulate", [1, 4])
def test_the_trace_draws_the_dropout_of_the_step(accumulate):
    """Only about one step in three drops anything, and then divides by zero."""
    body = "a = Exp(h) kept = Dropout(a, ratio, training) y = Reciprocal(kept)"
    model, messages = regression(body, ratio=np.float32(0.025), training=np.True_), []
    for seed in range(8):
        with pytest.raises(benday.Error) as error:
            regressor(model, seed=seed, accumulate=accumulate).fit([batch()] * 100, progress=False)
        messages.append(str(error.value))
    assert all("Reciprocal 'y'" in message for message in messages)


ROOT = regression("y = Sqrt(h)")  # At zero its value is finite, and its gradient is not.


def test_with_clip_norm_a_gradient_that_is_not_finite_stops_the_step():
    assert "gradient for 'w'" in refusal(regressor(ROOT, clip_norm=1), batch(0))


def test_without_it_the_weights_replace_no_file_and_the_messages_say_why(tmp_path):
    trainer, run, model = regressor(ROOT), tmp_path / "run", tmp_path / "model.onnx"
    trainer.fit([batch()], checkpoint=run)
    trainer.export(model)
    good = run.read_bytes(), model.read_bytes()
    for write in [
        lambda: trainer.fit([batch(0)], checkpoint=run),
        lambda: trainer.save(run),
        lambda: trainer.export(model),
    ]:
        with pytest.raises(benday.Error, match=r"'w' is not finite.* after step 2.*gradient"):
            write()
    with pytest.raises(benday.Error, match=r"step 3: .*the weight 'w'.*gradient"):
        trainer.fit([batch()], checkpoint=run)
    assert (run.read_bytes(), model.read_bytes()) == good
    trainer.restore(run)
    assert np.isfinite(trainer.step(batch()))


def test_optimizer_state_that_is_not_finite_replaces_no_checkpoint(tmp_path):
    trainer = regressor(regression("y = Identity(h)"), loss="l1", optimizer=Adam())
    trainer.save(tmp_path / "run")
    good = (tmp_path / "run").read_bytes()
    trainer.step(batch(1e30))  # The square of the gradient overflows.
    assert np.isfinite(trainer.parameters()["w"]).all()
    with pytest.raises(benday.Error, match=r"'benday/state/.*w' is not finite"):
        trainer.save(tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == good
