"""Whole models: their tasks against PyTorch, their execution modes, and their cost on IPUs."""

import functools

import blocks_sessions as sessions
import blocks_torch as f
import modes_estimates
import numpy as np
import onnx
import onnxruntime
import pytest
from torch.nn.functional import cross_entropy

import benday
import popart
from benday.models import bert

SIZES = {
    "vocab_size": 30,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "mask_tokens": 3,
    "dtype": "float32",
    "training": False,
}
PRESETS = {
    "hugging_face": bert.Config.hugging_face(**SIZES),
    "graphcore": bert.Config.graphcore(**SIZES, sequence_length=8),
    "nezha": bert.Config.nezha(**SIZES, sequence_length=8, positions="relative"),
}


def make_batch(model, rows, length=8):
    random = np.random.default_rng(rows)
    bounds = {
        "input_ids": (0, 30),
        "labels": (0, 30),
        "masked_count": (1, 4),
        "padding_start": (4, 9),
    }
    batch = {}
    for name, _, shape in model.inputs():
        axes = [length if axis == "sequence" else axis for axis in shape[1:]]
        usual = (0, length) if "position" in name else (0, 2)
        batch[name] = random.integers(*bounds.get(name, usual), [rows, *axes])
    if "attention_mask" in batch:
        batch["attention_mask"][:, 0] = 1
    if "labels" in batch and batch["labels"].ndim == 2:
        batch["labels"][:, 1::2] = -100
    elif "labels" in batch:
        batch["labels"] %= 2
    return batch


def random_weights(model):
    random = np.random.default_rng(0)
    return {
        name: random.normal(name.endswith("Gamma"), 0.3, shape).astype(np.float32)
        for name, _, shape in model.initializers()
    }


def true_outputs(c, task, w, x):
    first = "masked_count" in x
    kept = x.get("attention_mask")
    if first:
        kept = f.kept_by_thresholds(c, x["padding_start"], x["masked_count"])
    tokens = f.encoder(c, w, x["input_ids"], x["token_type_ids"], kept, x.get("position_ids"))
    if task == "squad":
        start, end = f.linear(w, tokens, "Squad/SquadW", "Squad/SquadB").unbind(-1)
        loss = cross_entropy(start, x["start_positions"]) + cross_entropy(end, x["end_positions"])
        return {"start_logits": start, "end_logits": end, "loss": loss / 2}
    pooled = f.pooler(w, tokens[:, c.mask_tokens if first else 0])
    if task == "encoder":
        return {"last_hidden_state": tokens, "pooler_output": pooled}
    if task == "classification":
        logits = f.linear(w, pooled, "Classifier/W", "Classifier/B")
        return {"logits": logits, "loss": cross_entropy(logits, x["labels"])}
    if first:
        tokens = tokens[:, : c.mask_tokens]
    if "masked_lm_positions" in x:
        tokens = f.tokens_at(tokens, x["masked_lm_positions"])
    words = f.word_logits(c, w, tokens, w["Embedding/Embedding_Dict"])
    following = f.next_sentence_logits(w, pooled)
    loss = cross_entropy(words.flatten(0, 1), x["labels"].flatten())
    loss = loss + cross_entropy(following, x["next_sentence_label"])
    return {"prediction_logits": words, "seq_relationship_logits": following, "loss": loss}


@pytest.mark.parametrize(
    ("preset", "task", "predicted", "opset"),
    [
        ("hugging_face", "encoder", "all", 20),
        ("hugging_face", "classification", "all", 13),
        ("hugging_face", "squad", "all", 17),
        ("hugging_face", "pretraining", "all", 20),
        ("hugging_face", "pretraining", "listed", 18),
        ("graphcore", "pretraining", "first", 20),
        ("graphcore", "squad", "all", 13),
        ("nezha", "pretraining", "listed", 20),
    ],
)
def test_each_task_matches_pytorch_and_onnx_runtime(preset, task, predicted, opset):
    config, loss = PRESETS[preset], task != "encoder"
    build = functools.partial(bert.build, config, task, predicted=predicted, loss=loss, opset=opset)
    weights = random_weights(build())
    model = build(weights=weights)
    onnx.checker.check_model(model.serialize(), full_check=True)
    runners = benday.Runner(model), onnxruntime.InferenceSession(model.serialize())
    for rows, length in [(2, 8), (5, config.sequence_length or 11)]:
        batch, w = make_batch(model, rows, length), f.tensors(weights)
        expected = true_outputs(config, task, w, f.tensors(batch))
        ours = runners[0].run(batch)
        assert list(ours) == list(expected)
        for name, theirs in zip(ours, runners[1].run(None, batch), strict=True):
            np.testing.assert_allclose(ours[name], expected[name].detach(), 1e-4, 2e-5)
            np.testing.assert_allclose(theirs, expected[name].detach(), 1e-4, 2e-5)
    if loss:
        expected["loss"].backward()
        trainer = benday.Trainer(build(weights=weights), loss="loss", optimizer=benday.optim.SGD(1))
        gradients = trainer.gradients(batch)
        assert gradients.keys() == w.keys()
        for name, gradient in gradients.items():
            np.testing.assert_allclose(gradient, w[name].grad, 1e-3, 1e-5, err_msg=name)


@pytest.mark.parametrize("types", [{"dtype": "float16"}, {"compute_dtype": "float16"}])
@pytest.mark.parametrize("opset", [13, 20])
def test_halves_follow_floats(types, opset):
    config = PRESETS["hugging_face"]
    weights = random_weights(bert.build(config))
    model = bert.build(config.replace(**types), weights=weights, opset=opset)
    batch = make_batch(model, 2)
    expected = true_outputs(config, "encoder", f.tensors(weights), f.tensors(batch))
    theirs = onnxruntime.InferenceSession(model.serialize()).run(None, batch)
    for (name, ours), other in zip(benday.Runner(model).run(batch).items(), theirs, strict=True):
        assert ours.dtype == types.get("dtype", "float32")
        np.testing.assert_allclose(ours, expected[name].detach(), atol=0.03)
        np.testing.assert_allclose(other, expected[name].detach(), atol=0.03)


def test_a_new_model_trains_every_weight_from_values_that_the_seed_decides():
    config = PRESETS["nezha"].replace(training=True)
    first, again, other = (
        bert.build(config, "pretraining", loss=True, seed=seed) for seed in (1, 1, 2)
    )
    np.testing.assert_equal(first.weights(), again.weights())
    assert (first.weights()["NSP/PoolW"] != other.weights()["NSP/PoolW"]).all()
    batch = make_batch(first, 4)
    trainer = benday.Trainer(first, loss="loss", optimizer=benday.optim.SGD(0))
    assert trainer.parameters().keys() == again.weights().keys()
    assert trainer.step(batch) != trainer.step(batch)  # By dropout.


@functools.cache
def train(device, slices=1, replicas=1, **changes):
    """Two updates of Graphcore's pretraining, each of 18 micro-batches."""
    config = PRESETS["graphcore"].replace(attention_bias=True, **changes)
    build = functools.partial(
        bert.build, config, "pretraining", predicted="first", loss=True, batch_size=4
    )
    weights = random_weights(build())
    model = build(weights=weights)
    options = model.layout.session_options(
        accumulation=18 // replicas, replicas=replicas, batch_serialization=slices
    )
    session = popart.TrainingSession(
        model.serialize(),
        popart.DataFlow(1, ["loss"]),
        "loss",
        popart.SGD({"defaultLearningRate": (0.1, True), "defaultMomentum": (0.5, True)}),
        sessions.device(device, model.layout.ipus * replicas),
        userOptions=options,
    )
    losses = sessions.run(session, make_batch(model, 72), steps=2)["loss"].ravel()
    changes = {n: w - weights[n] for n, w in sessions.trained_weights(session, weights).items()}
    return losses, changes, model.layout, sessions.count_ops(session._dump_ir("schedule"))


PIPELINED = {"mode": "pipelined"}
PHASED = {"mode": "phased"}


@pytest.mark.parametrize("device", ["cpu", "ipu_sim"])
@pytest.mark.parametrize(
    ("changes", "counts", "op"),
    [
        (PIPELINED | {"training": True}, (4, 5, 1), "stash"),
        (PIPELINED | {"encoder_start_ipu": 1, "projection_slices": 3}, (3, 4, 1), "stash"),
        (PIPELINED | {"encoder_start_ipu": 0, "layers_per_ipu": (1, 2)}, (2, 3, 1), "stash"),
        (PIPELINED | {"replicas": 2, "attention_splits": 2}, (4, 5, 1), "all_reduce"),
        (PHASED | {"training": True, "slices": 2}, (1, 1, 33), "load"),
        (PHASED | {"phased_ipus": 2, "attention_splits": 2, "slices": 4}, (2, 1, 12), "load"),
        ({"custom_attention": True, "attention_splits": 2}, (1, 1, 1), "loop"),
    ],
    ids=str,
)
def test_every_mode_makes_the_same_updates(device, changes, counts, op):
    losses, updates, layout, ops = train(device, **changes)
    true_losses, true_updates, _, _ = train("cpu", training=changes.get("training", False))
    assert (layout.ipus, layout.stages, layout.phases) == counts
    assert ops[op] > 0
    np.testing.assert_allclose(losses, true_losses, 1e-4)
    for name, update in updates.items():
        np.testing.assert_allclose(update, true_updates[name], 1e-3, 2e-6, err_msg=name)


def test_a_pipeline_returns_to_the_ipu_of_the_word_table():
    config = PRESETS["graphcore"].replace(
        mode="pipelined", available_memory_proportion=[0.125, 0.25, 0.375, 0.5]
    )
    model = bert.build(config, "pretraining")
    places = {}
    for node in onnx.load_from_string(model.serialize()).graph.node:
        if node.op_type == "Constant":
            continue
        notes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        place = notes["__ipu_number"], notes["__pipeline_stage"]
        if node.op_type == "MatMul":
            assert notes["__available_memory_proportion"] == 0.125 * (place[0] + 1)
        for name in node.input:
            places.setdefault(name, []).append(place)
    assert places["Embedding/Embedding_Dict"] == [(0, 0), (0, 4)]
    assert places["Embedding/Gamma"] == [(1, 1)]
    assert [places[f"Layer{i}/FF/1/W"] for i in range(3)] == [[(2, 2)], [(2, 2)], [(3, 3)]]
    assert places["NSP/PoolW"] == [(0, 4)]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    batch = make_batch(model, 2)
    theirs = onnxruntime.InferenceSession(model.serialize(), options).run(None, batch)
    np.testing.assert_allclose(
        theirs[0], benday.Runner(model).run(batch)["prediction_logits"], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "dance"}, "no task 'dance'"),
        ({"loss": True}, "has no loss"),
        ({"task": "classification", "pooler": False}, "needs the pooler"),
        ({"task": "pretraining", "predicted": "first"}, "needs a sequence_length"),
        ({"weights": {"Layer9/FF/1/B": np.zeros(24)}}, "no weight 'Layer9/FF/1/B'"),
        ({"weights": {"NSP/PoolB": np.zeros(3)}}, r"'NSP/PoolB' must have the shape \[16\]"),
        ({"weights": "ones"}, "weights must be"),
        ({"opset": 11}, "opset must be at least 13"),
    ],
)
def test_faulty_options_are_refused(options, message):
    with pytest.raises(benday.Error, match=message):
        bert.build(PRESETS["hugging_face"], **options)


@pytest.mark.parametrize("name", modes_estimates.WORKLOADS)
def test_pretraining_on_sixteen_ipus_fits_and_is_near_the_published_rate(name):
    workload = modes_estimates.WORKLOADS[name]
    report = workload.profile()
    assert report.data["replicas"] * len(report.data["devices"]) == 16
    assert report.data["fits"]
    assert workload.throughput(report) == pytest.approx(workload.published, rel=0.1)
    products = [step["types"] for step in report.data["steps"] if step["op"] == "matmul"]
    assert not any("f32" in types for types in products if types.count(",") > 6)
