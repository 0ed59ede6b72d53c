"""Placement on devices, and pipelines over them."""

import re

import numpy as np
import pytest
from sessions import OFF_CHIP, Run, assert_same, chain, first_weight, options

import popart

MANUAL = {"virtualGraphMode": popart.VirtualGraphMode.Manual}


def places(lines, field):
    return [int(re.search(rf"{field}=(\d+)", line)[1]) for line in lines]


def pipeline(accumulate=8, **fields):
    return options(accumulate, enablePipelining=True, **fields)


def test_values_are_copied_between_devices_only_when_placement_is_on():
    placed, plain = Run(*chain([0, 1, 2]), options(**MANUAL)), Run(*chain([0, 1, 2]), options())
    assert_same(placed.train(), plain.train())
    assert places(placed.lines("copy"), "device") == [1, 2, 1, 0]
    assert sorted(places(placed.lines("matmul"), "device")) == [0, 0, 1, 1, 1, 2, 2, 2]
    assert "device=" not in plain.ir()


def test_automatic_placement_balances_the_devices():
    builder, loss = chain([0], width=32, per_stage=8)
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, []),
        loss,
        popart.ConstSGD(0.1),
        popart.DeviceManager().createIpuModelDevice({"numIPUs": 4}),
        userOptions=options(virtualGraphMode=popart.VirtualGraphMode.Auto),
    )
    lines = session._dump_ir("place_automatically").splitlines()
    assert places([x for x in lines if "matmul(" in x], "device") == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("devices", [[0, 1, 2], [0, 1, 0]])
def test_each_stage_stashes_for_as_long_as_its_backward_pass_is_away(devices):
    piped = Run(*chain(devices), pipeline())
    assert_same(piped.train(), Run(*chain(devices), options(8)).train())

    assert piped.ir().count("= stage(") == 5
    assert "count=12" in piped.lines("loop")[0]
    stashes = zip(places(piped.lines("stash"), "period"), piped.types("stash"), strict=True)
    assert set(stashes) == {(0, "f32[5,4,5]"), (1, "f32[3,4,5]")}
    assert places(piped.lines("copy"), "device") == [devices[s] for s in (1, 2, 1, 0)]


def test_neighbours_on_one_device_are_one_stage():
    piped = Run(*chain([0, 1, 1]), pipeline(3))
    assert_same(piped.train(), Run(*chain([0, 1, 1]), options(3)).train())
    assert piped.ir().count("= stage(") == 3


def test_a_tensor_that_skips_stages_is_relayed_through_them():
    model = chain([0, 1, 2, 3], skip=True)
    piped = Run(*model, pipeline())
    assert_same(piped.train(), Run(*model, options(8)).train())
    assert sorted(places(piped.lines("copy"), "period")) == [1, 2, 2, 3, 3, 4, 4, 5, 5, 6]


def test_stages_that_share_a_weight_do_not_send_its_gradient_down_the_pipeline():
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [4, 5]), "x")
    tied = builder.addInitializedInputTensor(first_weight(0, 5), "tied")
    for stage, device in enumerate([0, 1, 0]):
        with builder.virtualGraph(device), builder.pipelineStage(stage):
            for _ in range(2):
                x = builder.aiOnnx.tanh([x if device else builder.aiOnnx.matmul([x, tied])])
            loss = builder.aiGraphcore.l1loss([x], 1.0)
    piped = Run(builder, loss, pipeline())
    assert_same(piped.train(), Run(builder, loss, options(8)).train())
    assert set(piped.types("copy")) == {"f32[4,5]"}


def test_recomputation_stashes_only_the_input_of_each_stage():
    model = chain([0, 1, 2], rows=64, per_stage=4)
    kept = Run(*model, pipeline())
    recomputed = Run(*model, pipeline(autoRecomputation=popart.RecomputationType.Pipeline))
    assert_same(recomputed.train(), kept.train())
    assert (len(kept.lines("stash")), len(recomputed.lines("stash"))) == (10, 2)
    assert recomputed.plan().arena_bytes < kept.plan().arena_bytes * 0.6


def test_stashes_go_off_chip_with_the_activations():
    model = chain([0, 1, 2], rows=64, per_stage=4)
    kept, stored = Run(*model, pipeline()), Run(*model, pipeline(stored={"activation": OFF_CHIP}))
    assert_same(stored.train(), kept.train())
    assert stored.plan().streamed_bytes == 5 * (5 + 3) * 64 * 5 * 4


def test_without_accumulation_later_batches_see_stale_weights():
    run = Run(*chain([0, 1]), options(enablePipelining=True), batches=6)
    x, w0, w1 = run.data(0), first_weight(0, 5), first_weight(1, 5)
    hidden, returned = {}, {}
    for cycle in range(8):
        if (batch := cycle) < 6:
            hidden[batch] = np.tanh(x[batch] @ w0)
        if 0 <= (batch := cycle - 1) < 6:
            y = np.tanh(hidden[batch] @ w1)
            dz = 2 * y * (1 - y * y)
            returned[batch], w1 = dz @ w1.T, w1 - 0.1 * hidden[batch].T @ dz
        if 0 <= (batch := cycle - 2) < 6:
            w0 = w0 - 0.1 * x[batch].T @ (returned[batch] * (1 - hidden[batch] ** 2))
    assert_same(run.train(1), {"w0": w0, "w1": w1})


def test_inference_is_pipelined_over_the_batches_of_a_step():
    builder, loss = chain([0, 1, 2])
    session = popart.InferenceSession(
        builder.getModelProto(),
        popart.DataFlow(4, [loss]),
        popart.DeviceManager().createCpuDevice(),
        userOptions=options(enablePipelining=True),
    )
    session.prepareDevice()
    y = x = np.random.default_rng(0).normal(size=(4, 4, 5)).astype(np.float32)
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({"x": x}, anchors))
    for layer in range(3):
        y = np.tanh(y @ first_weight(layer, 5))
    assert_same(anchors, {loss: (y * y).sum((1, 2))})
    assert session._dump_ir("pipeline").count("= stage(") == 3


def misplaced(devices, stages):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [4, 5]), "x")
    for layer, (device, stage) in enumerate(zip(devices, stages, strict=True)):
        w = builder.addInitializedInputTensor(first_weight(layer, 5))
        x = builder.aiOnnx.matmul([x, w])
        outputs = [x]
        if layer == len(devices) - 1:
            outputs.append(builder.aiGraphcore.l1loss([x], 1.0))
        for output in outputs:
            if device is not None:
                builder.virtualGraph(output, device)
            if stage is not None:
                builder.pipelineStage(output, stage)
    return builder, outputs[-1]


@pytest.mark.parametrize(
    ("devices", "stages", "accumulate", "message"),
    [
        ([0, None, 1], [0, 0, 1], 8, "has no device"),
        ([0, 1, 1], [0, None, 1], 8, "has no pipeline stage"),
        ([0, 1, 2], [0, 1, 1], 8, "stage 1 is on the devices 1 and 2"),
        ([0, 1], [0, 2], 8, "a stage 2 but no stage 1"),
        ([0, 1, 0], [0, 1, 0], 8, "from a later pipeline stage"),
        ([0, 1, 2], [0, 1, 2], 4, r"For pipelining, depth \(gradient accumulation factor\)"),
        ([0, 1], [0, 1], 1, r"For pipelining, depth \(batchesPerStep\) must"),
    ],
)
def test_a_bad_pipeline_is_refused_with_the_cause(devices, stages, accumulate, message):
    with pytest.raises(popart.popart_exception, match=message):
        Run(*misplaced(devices, stages), pipeline(accumulate))


def test_an_automatic_cut_leaves_a_running_statistic_in_one_stage():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [4, 5], "x")
    stored = [builder.addInitializedInputTensor(np.ones(5, np.float32)) for _ in range(4)]
    loss = builder.aiGraphcore.l1loss(builder.aiOnnx.batchnormalization([x, *stored], 5)[:1], 1.0)
    run = Run(builder, loss, pipeline(virtualGraphMode=popart.VirtualGraphMode.Auto))
    lines = [line for line in run.ir().splitlines() if re.search(r"BatchN.*period=\d+}", line)]
    assert set(places(lines, "device")) == {0}
    assert_same(run.train(), Run(builder, loss, options(8)).train())


def layered(called):
    builder = popart.Builder()
    callee = builder.createSubgraphBuilder()

    def layer(graph, operands):
        return graph.aiOnnx.tanh([graph.aiOnnx.matmul(operands)])

    callee.addOutputTensor(layer(callee, [callee.addUntypedInputTensor() for _ in range(2)]))
    y = builder.addInputTensor("FLOAT", [4, 5], "x")
    for index in range(4):
        operands = [y, builder.addInitializedInputTensor(first_weight(index, 5))]
        with builder.virtualGraph(index // 2):
            y = (
                builder.aiGraphcore.call(operands, 1, callee)[0]
                if called
                else layer(builder, operands)
            )
    with builder.virtualGraph(1):
        return builder, builder.aiGraphcore.l1loss([y], 1.0)


def test_calls_of_the_model_stay_calls_in_a_pipeline():
    run = Run(*layered(True), pipeline(autoRecomputation=popart.RecomputationType.Pipeline))
    assert run.session._dump_ir("outline").count("= call(") >= 8
    assert_same(run.train(), Run(*layered(False), options(8)).train())
