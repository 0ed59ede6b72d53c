"""A model that overflows one IPU, and the strategies that make it fit."""

import numpy as np
import pytest
from sessions import OFF_CHIP, SHARDED, Run, assert_same, chain, options

import benday
import popart

# Eight matrices of 1 MB, each with two of state and a sum, on IPUs of 15 MB.
TILES = 24
ADAM = popart.Adam({"defaultLearningRate": (1e-3, True), "defaultEps": (1e-2, True)})
VARIABLES = ["weight", "optimizerState", "accumulator"]


def model(devices):
    return chain(devices, rows=2, width=512, per_stage=8 // len(devices))


def ipus(count, tiles=TILES):
    return popart.DeviceManager().createIpuModelDevice({"numIPUs": count, "tilesPerIPU": tiles})


def test_an_overflow_is_explained_before_anything_runs():
    with pytest.raises(popart.OutOfMemoryException) as error:
        Run(*model([0]), options(8), ADAM, device=ipus(1))
    for part in ["IPU 0", "step", "w0", "ipelin", "hard"]:
        assert part in error.value.args[0]


@pytest.mark.parametrize(
    ("devices", "count", "chosen"),
    [
        ([0, 1, 2, 3], 4, options(8, enablePipelining=True)),
        ([0, 1, 0, 1], 2, options(8, phases=4, stored=dict.fromkeys(VARIABLES, OFF_CHIP))),
        ([0], 4, options(2, 4, stored=dict.fromkeys(VARIABLES, SHARDED))),
    ],
    ids=["pipelining", "phases", "sharding"],
)
def test_a_strategy_makes_it_fit_and_trains_the_same_weights(devices, count, chosen):
    plain = options(chosen.accumulationFactor, chosen.replicatedGraphCount)
    with pytest.raises(popart.OutOfMemoryException):
        Run(*model(devices), plain, ADAM, device=ipus(count))
    fitted = Run(*model(devices), chosen, ADAM, device=ipus(count))
    assert_same(fitted.train(), Run(*model([0]), options(8), ADAM).train())


def test_utilisation_follows_the_fill_and_drain_formula():
    def utilisation(parts):
        chosen = options(parts, enablePipelining=True)
        run = Run(*chain([0, 1, 2, 3], 256, 256, 2), chosen, device=ipus(4, 1472))
        return run.session.profile().data["pipeline_utilisation"]

    # Four devices take three more turns than there are parts, in each direction.
    limit = utilisation(2048)
    for parts in [8, 16, 64]:
        assert utilisation(parts) / limit == pytest.approx(parts / (parts + 3), rel=0.1)


def test_a_budget_fits_a_trainer_to_the_tiles():
    builder, loss = model([0])
    builder.addOutputTensor(loss)
    batch = {"x": np.random.default_rng(0).normal(size=(2, 512)).astype(np.float32)}

    def train(device, budget=None):
        trainer = benday.Trainer(
            builder.getModelProto(),
            loss=loss,
            optimizer=benday.optim.Adam(1e-3, eps=1e-2),
            device=device,
            memory_budget=budget,
        )
        trainer.step(batch)
        return trainer.parameters(), trainer.profile(batch).data

    with pytest.raises(benday.Error, match="IPU 0"):
        train(f"ipu_sim:tiles={TILES}")
    with pytest.raises(benday.Error, match="IPU 0"):
        train("ipu_sim:tiles=2", 10**9)
    weights, report = train(f"ipu_sim:tiles={TILES}", 10**9)
    assert_same(weights, train("cpu")[0])
    assert report["fits"]
    assert report["streaming_bytes"] > 0
