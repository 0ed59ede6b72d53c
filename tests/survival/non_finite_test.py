"""A value that is not finite stops the run, is traced to its origin, and replaces no file."""

import numpy as np
import pytest
from support import assert_same_bits, make_trainer, normal, parse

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


@pytest.mark.parametrize(
    "options",
    [{}, {"clip_norm": 1}, {"accumulate": 2}, {"replicas": 2}, {"device": "reference"}],
    ids=str,
)
def test_a_gradient_that_is_not_finite_stops_the_step(options):
    assert "gradient for 'w'" in refusal(regressor(ROOT, **options), batch(0))


def test_so_does_one_whose_square_would_spoil_the_state():
    trainer = regressor(regression("y = Identity(h)"), loss="l1", optimizer=Adam())
    assert "gradients" in refusal(trainer, batch(1e30))


def large(first, last):
    """Its gradients are too large to wait for each other. A row of zeros stays so throughout."""
    body = f"""h = MatMul(x, w0) a = Mul(h, h) b = {first}(a)
        c = MatMul(b, w1) d = MatMul(c, w2) e = Mul(d, d) y = {last}(e)"""
    weights = {f"w{i}": normal(600, 600, seed=i) / 12 for i in range(3)}
    return parse(f"(float[n, 600] x) => (float[n, 600] y) {{{body}}}", weights)


def wide_batch(last_row):
    x = normal(13, 600)
    x[-1] *= last_row
    return {"x": x, "labels": x}


def test_a_large_model_refuses_a_gradient_that_fails_in_the_loss():
    refusal(make_trainer(large("Neg", "Sqrt"), loss="mse"), wide_batch(0))


@pytest.mark.parametrize("options", [{"accumulate": 2}, {"clip_norm": 1}], ids=str)
def test_where_all_gradients_are_kept_any_stops_the_step(options):
    trainer = make_trainer(large("Sqrt", "Neg"), loss="mse", **options)
    assert "gradient for 'w0'" in refusal(trainer, wide_batch(0))


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": SGD(1e-3)},
        {"optimizer": SGD(1e-3, momentum=0.9)},
        {"optimizer": Adam()},
        {"optimizer": benday.optim.get("lamb")},
        {"optimizer": benday.optim.get("rmsprop")},
        {"memory_budget": 9_000_000},
        {"device": "ipu_sim"},
    ],
    ids=str,
)
def test_one_that_comes_too_late_ends_the_trainer_until_it_is_restored(options, tmp_path):
    trainer = make_trainer(large("Sqrt", "Neg"), loss="mse", **options)
    run, model = tmp_path / "run", tmp_path / "model.onnx"
    trainer.fit([wide_batch(1)], checkpoint=run)
    trainer.export(model)
    good = run.read_bytes(), model.read_bytes()
    for call in [
        lambda: trainer.fit([wide_batch(0)], checkpoint=run),
        lambda: trainer.step(wide_batch(1)),
        lambda: trainer.save(run),
        lambda: trainer.export(model),
    ]:
        with pytest.raises(benday.Error, match=r"step 2.*last checkpoint") as error:
            call()
        assert "w0'" in str(error.value)
    assert (run.read_bytes(), model.read_bytes()) == good
    trainer.restore(run)
    assert np.isfinite(trainer.step(wide_batch(1)))


def test_the_rows_of_a_table_are_watched_too():
    weights = {"table": normal(4000, 600), "w": normal(600, 600) / 12}
    weights["table"][7] = 0
    model = parse(
        """(int64[n] ids) => (float[n, 600] y) {
            h = Gather(table, ids) a = Mul(h, h) b = Sqrt(a) y = MatMul(b, w)}""",
        weights,
    )
    trainer = make_trainer(model, loss="mse")
    trainer.step({"ids": [1, 2], "labels": normal(2, 600)})
    with pytest.raises(benday.Error, match=r"reached 'table'.*last checkpoint"):
        trainer.step({"ids": [1, 7], "labels": normal(2, 600)})
