"""Optimizers, clipping and schedules, against PyTorch."""

import math

import numpy as np
import pytest
import torch
from models import assert_close, assert_same_bits, examples, make_trainer, mlp_weights
from torch.nn import functional

from benday import optim

STEPS = 8


def torch_weights():
    return {name: torch.tensor(array, requires_grad=True) for name, array in mlp_weights().items()}


def assert_trains_alike(trainer, weights, optimizer, clip_norm=None, scheduler=None):
    for seed in range(STEPS):
        batch = {name: torch.tensor(array) for name, array in examples(seed=seed).items()}
        hidden = functional.linear(batch["x"], weights["fc1.weight"], weights["fc1.bias"]).tanh()
        scores = functional.linear(hidden, weights["fc2.weight"], weights["fc2.bias"])
        loss = functional.cross_entropy(scores, batch["labels"])
        optimizer.zero_grad()
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(weights.values(), clip_norm)
        assert trainer.lr == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if scheduler:
            scheduler.step()
        assert trainer.step(batch) == pytest.approx(loss.item(), rel=1e-5)
    assert_close(trainer.parameters(), {name: w.detach().numpy() for name, w in weights.items()})


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.02, "betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.02, "betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.3}),
    ],
)
def test_optimizer(kind, values, device):
    weights = torch_weights()
    trainer = make_trainer(optimizer=getattr(optim, kind)(**values), device=device)
    assert_trains_alike(trainer, weights, getattr(torch.optim, kind)(weights.values(), **values))


def test_get_reaches_an_optimizer_by_name():
    weights, trainer = torch_weights(), make_trainer(optimizer=optim.get("adamw", lr=0.03))
    assert_trains_alike(trainer, weights, torch.optim.AdamW(weights.values(), lr=0.03))


@pytest.mark.parametrize("clip_norm", [0.05, 100])
@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_clipping(kind, clip_norm):
    weights, values = torch_weights(), {"lr": 0.1, "weight_decay": 0.1}
    trainer = make_trainer(optimizer=getattr(optim, kind)(**values), clip_norm=clip_norm)
    assert_same_bits(trainer.gradients(examples()), make_trainer().gradients(examples()))
    optimizer = getattr(torch.optim, kind)(weights.values(), **values)
    assert_trains_alike(trainer, weights, optimizer, clip_norm)


@pytest.mark.parametrize(
    ("kind", "own"), [("SGD", {"momentum": 0.5}), ("AdamW", {"betas": (0.5, 0.6)})]
)
def test_overrides_are_parameter_groups_that_follow_the_schedule(kind, own):
    overrides = {
        "*.bias": {"weight_decay": 0},
        "fc2.*": {"lr": 0.01},
        "fc2.bias": {"lr": 0.2} | own,
    }
    ours = getattr(optim, kind)(optim.linear(0.05, STEPS), weight_decay=0.2, overrides=overrides)
    weights = torch_weights()
    groups = [
        {"params": [weights["fc1.weight"]]},
        {"params": [weights["fc1.bias"]], "weight_decay": 0},
        {"params": [weights["fc2.weight"]], "lr": 0.01},
        {"params": [weights["fc2.bias"]], "weight_decay": 0, "lr": 0.2, **own},
    ]
    theirs = getattr(torch.optim, kind)(groups, lr=0.05, weight_decay=0.2)
    scheduler = torch.optim.lr_scheduler.LinearLR(theirs, 1, 0, STEPS)
    assert_trains_alike(make_trainer(optimizer=ours), weights, theirs, scheduler=scheduler)


@pytest.mark.parametrize(
    ("schedule", "after_warmup"),
    [
        (optim.constant(0.1, warmup=2), lambda done: 1),
        (optim.linear(0.1, 6, warmup=2), lambda done: 1 - done),
        (optim.linear(0.1, 6, warmup=2, end=0.02), lambda done: 1 - 0.8 * done),
        (optim.cosine(0.1, 6, warmup=2), lambda done: (1 + math.cos(math.pi * done)) / 2),
        (optim.polynomial(0.1, 6, warmup=2, power=2), lambda done: (1 - done) ** 2),
    ],
)
def test_schedule(schedule, after_warmup):
    weights = torch_weights()
    optimizer = torch.optim.AdamW(weights.values(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: step / 2 if step < 2 else after_warmup(min((step - 2) / 4, 1))
    )
    trainer = make_trainer(optimizer=optim.AdamW(schedule))
    assert_trains_alike(trainer, weights, optimizer, scheduler=scheduler)


def test_rate_may_be_zero_and_may_be_set():
    weights, trainer = torch_weights(), make_trainer(optimizer=optim.AdamW(lr=0))
    optimizer = torch.optim.AdamW(weights.values(), lr=0)
    assert_trains_alike(trainer, weights, optimizer)
    assert_same_bits(trainer.parameters(), mlp_weights())
    trainer.lr = optimizer.param_groups[0]["lr"] = np.float64(0.03)
    assert_trains_alike(trainer, weights, optimizer)


@pytest.mark.parametrize("start", [0.1, 0])
def test_a_rate_of_zero_stops_the_overrides_too(start):
    trainer = make_trainer(optimizer=optim.SGD(start, overrides={"fc2.*": {"lr": 0.5}}))
    trainer.lr = 0
    trainer.step(examples())
    assert_same_bits(trainer.parameters(), mlp_weights())


def test_overrides_keep_their_ratio_to_a_rate_that_is_set(tmp_path):
    first, second = (
        make_trainer(optimizer=optim.SGD(0.1, overrides={"fc2.*": {"lr": 0.5}})) for _ in range(2)
    )
    first.lr = 0
    first.lr = 0.02
    first.save(tmp_path / "run")
    second.restore(tmp_path / "run")
    weights = torch_weights()
    groups = [
        {"params": [w for name, w in weights.items() if name.startswith(layer)], "lr": rate}
        for layer, rate in [("fc1", 0.02), ("fc2", 0.1)]
    ]
    assert_trains_alike(second, weights, torch.optim.SGD(groups))
