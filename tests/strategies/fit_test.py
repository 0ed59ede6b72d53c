"""A model that overflows one IPU, and the strategies that make it fit."""

import pytest
from sessions import OFF_CHIP, SHARDED, Run, assert_same, chain, options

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
