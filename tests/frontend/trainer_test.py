"""Trainer's interface, against formulas and ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from models import (
    assert_close,
    assert_same_bits,
    cross_entropy,
    encoder,
    examples,
    initializers,
    make_trainer,
    mlp,
    mlp_weights,
    normal,
    onnx_runtime,
    parse,
    token_examples,
)

import benday
from benday.optim import SGD


@pytest.mark.parametrize("form", ["proto", "bytes", "str", "path", "external"])
def test_model_may_be_given_in_any_form(form, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(mlp(), path, save_as_external_data=form == "external", size_threshold=0)
    source = {"proto": mlp(), "bytes": mlp().SerializeToString(), "str": str(path)}.get(form, path)
    assert_same_bits(make_trainer(source).parameters(), mlp_weights())


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_step_returns_the_loss_before_its_update(device):
    trainer, batch = make_trainer(optimizer=SGD(0.5), device=device), examples()
    gradients = trainer.gradients(batch)
    loss = trainer.step(batch)
    assert type(loss) is float
    assert loss == pytest.approx(cross_entropy(onnx_runtime(mlp(), batch)["y"], batch["labels"]))
    expected = {name: array - 0.5 * gradients[name] for name, array in mlp_weights().items()}
    assert_close(trainer.parameters(), expected)
    assert trainer.steps == 1


def test_only_a_step_changes_anything():
    quiet, busy, batch = (
        make_trainer(mlp(dropout=True)),
        make_trainer(mlp(dropout=True)),
        examples(),
    )
    for _ in range(2):
        for method in [busy.gradients, busy.predict, busy.plan, busy.evaluate]:
            method(batch)
        assert busy.step(batch) == quiet.step(batch)
    assert_same_bits(busy.parameters(), quiet.parameters())


def test_returned_arrays_belong_to_the_caller():
    trainer, batch = make_trainer(), examples()
    trainer.parameters()["fc1.bias"][:] = 7
    results = [trainer.parameters(), trainer.gradients(batch), trainer.predict(batch)]
    copies = [{name: array.copy() for name, array in result.items()} for result in results]
    trainer.step(batch), trainer.gradients(batch), trainer.predict(batch)
    del trainer
    assert_same_bits(results[0], mlp_weights())
    for result, copy in zip(results, copies, strict=True):
        assert_same_bits(result, copy)


def test_batch_sizes_share_the_weights():
    trainer = make_trainer()
    for rows in [16, 1, 7, 16]:
        batch = examples(rows)
        expected = cross_entropy(trainer.predict({"x": batch["x"]})["y"], batch["labels"])
        assert trainer.step(batch) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.astype(np.float64 if array.ndim == 2 else np.int32),
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.repeat(array, 2, axis=0)[::2],
        np.asfortranarray,
        np.ndarray.tolist,
    ],
)
def test_arrays_may_have_any_layout_and_width(convert):
    batch = {name: convert(array) for name, array in examples().items()}
    assert make_trainer().step(batch) == make_trainer().step(examples())


def test_predict_gives_the_outputs_that_the_inputs_determine():
    model = parse(
        """(float[n, 4] x, float[n, 2] wanted) => (float cost, float[n, 2] y) {
            y = MatMul(x, weight)
            error = Sub(y, wanted)
            cost = ReduceSumSquare<keepdims = 0>(error)
        }""",
        {"weight": normal(4, 2)},
    )
    trainer, batch = make_trainer(model, loss="cost"), {"x": normal(5, 4), "wanted": normal(5, 2)}
    expected = onnx_runtime(model, batch)
    assert_close(trainer.predict(batch), expected)
    assert_close(trainer.predict({"x": batch["x"]}), {"y": expected["y"]})
    gradient = 2 * batch["x"].T @ (expected["y"] - batch["wanted"])
    assert_close(trainer.gradients(batch), {"weight": gradient})


def test_output_chooses_what_the_loss_is_of():
    model = parse(
        "(float[n, 4] x) => (float[n, 2] y, float[n, 3] z) {y = MatMul(x, a) z = MatMul(x, b)}",
        {"a": normal(4, 2), "b": normal(4, 3)},
    )
    assert list(make_trainer(model).parameters()) == ["a"]
    assert list(make_trainer(model, output="z").parameters()) == ["b"]


def test_plan_counts_weights_state_and_arena():
    trainer = make_trainer()
    small, large = trainer.plan(examples(8)), trainer.plan({"x": normal(4096, 4)})
    assert small.weight_bytes == sum(array.nbytes for array in mlp_weights().values())
    assert small.optimizer_bytes >= 2 * small.weight_bytes
    assert large.arena_bytes >= 4096 * 8 * 4 > small.arena_bytes
    parts = large.weight_bytes, large.optimizer_bytes, large.constant_bytes, large.arena_bytes
    assert large.peak_bytes == sum(parts)
    assert [line.split()[0] for line in str(large).splitlines()][-2:] == ["arena", "peak"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"freeze": ["fc1.*"]}, ["fc2.weight", "fc2.bias"]),
        ({"freeze": "fc2.bias"}, ["fc1.weight", "fc1.bias", "fc2.weight"]),
        ({"train": ["*.bias"]}, ["fc1.bias", "fc2.bias"]),
        ({"train": ["fc?.weight"], "freeze": ["fc1*"]}, ["fc2.weight"]),
    ],
)
def test_train_and_freeze_select_what_changes(options, expected, tmp_path):
    trainer = make_trainer(**options)
    assert list(trainer.parameters()) == list(trainer.gradients(examples())) == expected
    trainer.step(examples())
    trainer.export(tmp_path / "out.onnx")
    after = initializers(tmp_path / "out.onnx")
    assert [name for name, old in mlp_weights().items() if (after[name] != old).any()] == expected


def test_an_exact_name_matches_itself_though_it_looks_like_a_pattern():
    model = parse(
        '(float[n, 4] x) => (float[n, 3] y) {y = MatMul(x, "w[0]")}', {"w[0]": normal(4, 3)}
    )
    assert list(make_trainer(model, train=["w[0]"]).parameters()) == ["w[0]"]


def normalised(training):
    outputs, mode = ("n, mean, variance", 1) if training else ("n", 0)
    return parse(
        f"""(float[batch, 4] x) => (float[batch, 4] y) {{
            {outputs} = BatchNormalization<training_mode = {mode}, momentum = 0.75>(
                x, "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var")
            scaled = Mul(n, temperature)
            y = Add(scaled, "/Constant_output_0")
        }}""",
        {
            "bn.weight": np.ones(4, np.float32),
            "bn.bias": np.zeros(4, np.float32),
            "bn.running_mean": np.zeros(4, np.float32),
            "bn.running_var": np.ones(4, np.float32),
            "temperature": np.float32(2),
            "/Constant_output_0": np.array([0, 0, 0, -1e4], np.float32),
        },
    )


def test_statistics_scalars_and_masks_do_not_train_by_default():
    assert list(make_trainer(normalised(False)).parameters()) == ["bn.weight", "bn.bias"]
    chosen = make_trainer(normalised(False), train=["temperature"])
    assert chosen.gradients(examples())["temperature"] != 0


def test_tables_matrices_and_norms_train_by_default():
    model = encoder()
    weights = [item.name for item in model.graph.initializer if "." in item.name]
    trainer = make_trainer(model, loss="mse")
    assert list(trainer.parameters()) == weights
    gradients = trainer.gradients(token_examples() | {"labels": normal(4, 5, 16)})
    assert all(gradient.any() for gradient in gradients.values())


def test_weights_train_also_when_listed_as_inputs():
    model = mlp()
    for name, array in mlp_weights().items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, array.shape))
    assert_same_bits(
        make_trainer(model).gradients(examples()), make_trainer().gradients(examples())
    )


def test_equal_weights_are_not_merged():
    weight, x = normal(4, 4), normal(3, 4)
    model = parse(
        "(float[n, 4] x) => (float[n, 4] y) {p = MatMul(x, a) q = MatMul(x, b) y = Sub(p, q)}",
        {"a": weight, "b": weight},
    )
    trainer = make_trainer(model, loss="mse", optimizer=SGD(1))
    trainer.step({"x": x, "labels": x})
    change = 2 * x.T @ x / x.size
    assert_close(trainer.parameters(), {"a": weight + change, "b": weight - change})


def test_batch_normalization_updates_its_statistics_only_in_a_step(tmp_path):
    trainer, batch = make_trainer(normalised(True), optimizer=SGD(0)), examples()
    trainer.gradients(batch), trainer.predict(batch), trainer.step(batch)
    trainer.export(tmp_path / "out.onnx")
    stored = initializers(tmp_path / "out.onnx")
    np.testing.assert_allclose(stored["bn.running_mean"], 0.25 * batch["x"].mean(0), atol=1e-6)
    np.testing.assert_allclose(stored["bn.running_var"], 0.75 + 0.25 * batch["x"].var(0), 1e-5)
    scores = 2 * (batch["x"] - stored["bn.running_mean"]) / np.sqrt(stored["bn.running_var"] + 1e-5)
    expected = {"y": scores + stored["/Constant_output_0"]}
    assert_close(trainer.predict(batch), expected)
    assert_close(onnx_runtime(tmp_path / "out.onnx", batch), expected)


def test_dropout_follows_the_seed_and_the_step_and_only_trains(tmp_path):
    def losses(seed):
        trainer = make_trainer(mlp(dropout=True), optimizer=SGD(0), seed=seed)
        return [trainer.step(examples()) for _ in range(3)]

    assert losses(1) == losses(1)
    assert len({*losses(1), *losses(2)}) == 6
    trainer, expected = make_trainer(mlp(dropout=True)), onnx_runtime(mlp(), examples())
    trainer.export(tmp_path / "out.onnx")
    assert_close(trainer.predict(examples()), expected)
    assert_close(onnx_runtime(tmp_path / "out.onnx", examples()), expected)


def test_weights_inside_branches_train(tmp_path):
    def branch(name, values):
        return (
            f"{name} () => (float[2] out) <float[2] weight = {values}> {{ out = Mul(x, weight) }}"
        )

    first, second = branch("first", "{0.3, 0.7}"), branch("second", "{1.1, 1.3}")
    model = parse(
        f"""(bool c, float[2] x) => (float loss) {{
            y = If<then_branch = {first}, else_branch = {second}>(c)
            loss = ReduceSum<keepdims = 0>(y)
        }}"""
    )
    trainer, x = make_trainer(model, loss="loss", optimizer=SGD(1)), np.float32([1, 2])
    trainer.step({"c": np.True_, "x": x})
    trainer.export(tmp_path / "tuned.onnx")
    for taken, loss in [(True, 1.7 - 5), (False, 3.7)]:
        outputs = onnx_runtime(tmp_path / "tuned.onnx", {"c": np.array(taken), "x": x})
        assert outputs["loss"] == pytest.approx(loss)


def test_half_precision_weights_have_masters(tmp_path):
    model = parse(
        "(float16[1, 2] x) => (float16[1, 1] y) {y = MatMul(x, weight)}",
        {"weight": np.array([[1], [1.5]], np.float16)},
    )
    trainer = make_trainer(model, loss="y", optimizer=SGD(1e-4))
    for _ in range(50):  # Each update is too small to change a float16.
        trainer.step({"x": np.ones((1, 2), np.float16)})
    master = trainer.parameters()["weight"]
    assert master.dtype == np.float32
    np.testing.assert_allclose(master, [[0.995], [1.495]], atol=1e-5)
    trainer.export(tmp_path / "out.onnx")
    assert_same_bits(initializers(tmp_path / "out.onnx"), {"weight": master.astype(np.float16)})


def test_export_is_the_original_graph_with_new_weights(tmp_path):
    original = mlp(last="Softmax")
    original.doc_string = "kept"
    onnx.helper.set_model_props(original, {"author": "someone"})
    trainer = make_trainer(original)
    trainer.step(examples())
    trainer.export(tmp_path / "out.onnx", metadata={"task": "größte"})

    exported = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(exported, full_check=True)
    for part in ["input", "output"]:
        assert getattr(exported.graph, part) == getattr(original.graph, part)
    for new, old in zip(exported.graph.node, original.graph.node, strict=True):
        assert (new.op_type, new.input, new.output) == (old.op_type, old.input, old.output)
    assert [(item.domain, item.version) for item in exported.opset_import] == [("", 17)]
    assert exported.doc_string == "kept"
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert metadata == {"author": "someone", "task": "größte"}
    assert_same_bits(initializers(tmp_path / "out.onnx"), trainer.parameters())
    assert_close(onnx_runtime(exported, examples(5)), trainer.predict(examples(5)))
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]


def test_accumulation_weights_parts_by_their_labels():
    batch = examples(12)
    batch["labels"][[0, 1, 2, 3, 5]] = -100
    whole, parts = make_trainer(optimizer=SGD(1)), make_trainer(optimizer=SGD(1), accumulate=3)
    assert parts.step(batch) == pytest.approx(whole.step(batch))
    assert_close(parts.parameters(), whole.parameters())


def test_memory_budget_bounds_the_plan_or_is_an_error():
    peak = make_trainer().plan(examples()).peak_bytes
    assert make_trainer(memory_budget=peak).plan(examples()).peak_bytes <= peak
    with pytest.raises(benday.Error, match="budget"):
        make_trainer(memory_budget=100).step(examples())


def test_threads_take_turns_on_one_trainer():
    shared, alone = make_trainer(), make_trainer()
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(shared.step, [examples()] * 20))
    assert sorted(losses) == sorted(alone.step(examples()) for _ in range(20))
    assert_same_bits(shared.parameters(), alone.parameters())
