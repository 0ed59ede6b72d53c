"""However the threads are divided among replicas, a step is that of the whole batch."""

import multiprocessing

import pytest
import torch
from networks import assert_close, export, normal, seeded
from torch import nn

import benday
from benday.optim import SGD

# Each replica's share is enough work for several threads.
BATCH = {"x": normal(24, 3, 20, 20), "label": normal(24, 300)}


def network():
    """With kernels of our own and of oneDNN."""
    convolutions = nn.Conv2d(3, 32, 5, stride=2), nn.Tanh(), nn.Conv2d(32, 32, 3), nn.Tanh()
    made = seeded(*convolutions, nn.Flatten(), nn.Linear(32 * 6 * 6, 300))
    made[2].weight.data /= 8
    return made


def trainer_for(**options):
    model = export(network(), BATCH["x"])
    return benday.Trainer(model, loss="mse", optimizer=SGD(0.5), **options)


def trained(**options):
    trainer = trainer_for(**options)
    for _ in range(3):
        trainer.step(BATCH)
    return trainer.parameters()


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(("replicas", "threads"), [(2, 2), (3, 3), (4, 2), (2, 6), (6, 4), (3, 2)])
def test_the_weights_are_pytorchs_and_repeat(replicas, threads, accumulate):
    expected = network()
    optimizer = torch.optim.SGD(expected.parameters(), 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        x, label = map(torch.tensor, BATCH.values())
        nn.functional.mse_loss(expected(x), label).backward()
        optimizer.step()

    options = {"replicas": replicas, "threads": threads, "accumulate": accumulate}
    weights = trained(**options)
    assert_close(weights, {name: w.data for name, w in expected.named_parameters()})
    assert_close(trained(**options), weights, tolerance=0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_crews_of_its_own():
    trainer = trainer_for(replicas=2, threads=4)
    trainer.step(BATCH)
    child = multiprocessing.get_context("fork").Process(target=trainer.step, args=(BATCH,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
