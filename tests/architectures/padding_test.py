"""Leaving out padding changes no loss and no gradient, wherever the padding is."""

import functools
import io
import re
import warnings

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import benday

ROWS, LENGTH, WIDTH, WORDS = 8, 16, 128, 40
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "intermediate_size": 4 * WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


class Wrapped(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, ids, mask):
        return self.body(input_ids=ids, attention_mask=mask).last_hidden_state


class TimeFirst(nn.Module):
    """The first BERT's mask, a learned bias beside it, and the batch on the second axis."""

    def __init__(self):
        super().__init__()
        self.words, self.bias = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, 2)
        self.mix = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.up = nn.ModuleList(nn.Linear(WIDTH, 4 * WIDTH) for _ in range(2))
        self.down = nn.ModuleList(nn.Linear(2 * WIDTH, WIDTH) for _ in range(2))

    def forward(self, ids, mask):
        steps = torch.arange(LENGTH)
        bias = self.bias((steps - steps[:, None]).abs()).permute(2, 0, 1)
        bias = bias + (1 - mask[:, None, None].float()) * -10000
        x = self.words(ids.t())
        for mix, up, down in zip(self.mix, self.up, self.down, strict=True):
            heads = mix(x).unflatten(-1, (3, 2, -1)).permute(2, 1, 3, 0, 4)
            # Zeros in place of the padding would make these gradients NaN.
            q, k, v = (each / (each * each).sum(-1, keepdim=True).sqrt() for each in heads)
            x = x + ((q @ k.transpose(2, 3) + bias).softmax(-1) @ v).permute(2, 0, 1, 3).flatten(2)
            gate, value = up(x).chunk(2, -1)
            x = x + down(gate.sigmoid() * value)
        return x.transpose(0, 1)


LOWEST = torch.finfo(torch.float32).min


def filled(scores, mask, filler=LOWEST):
    """As in the published exports of DistilBERT."""
    scores = scores.unflatten(0, (ROWS, 2))
    return scores.masked_fill((mask == 0)[:, None, None].expand_as(scores), filler).flatten(0, 1)


def added(scores, mask):
    """As in those of BART, whose heads are otherwise among the batch."""
    terms = (1 - mask[:, None, None].float()) * LOWEST
    return (scores.unflatten(0, (ROWS, 2)) + terms).flatten(0, 1)


def filled_and_added(scores, mask):
    """As in those of GPT-2."""
    causal = torch.tensor(np.tri(LENGTH, dtype=bool))
    return added(torch.where(causal, scores, LOWEST), mask)


class Handwritten(nn.Module):
    def __init__(self, hide):
        super().__init__()
        self.words, self.hide = nn.Embedding(WORDS, WIDTH), hide
        self.mix = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.up = nn.ModuleList(nn.Linear(WIDTH, 4 * WIDTH) for _ in range(2))
        self.down = nn.ModuleList(nn.Linear(4 * WIDTH, WIDTH) for _ in range(2))

    def forward(self, ids, mask):
        x = self.words(ids)
        for mix, up, down in zip(self.mix, self.up, self.down, strict=True):
            parts = mix(x).chunk(3, -1)
            q, k, v = (each.unflatten(-1, (2, -1)).transpose(1, 2).flatten(0, 1) for each in parts)
            weights = self.hide(q @ k.transpose(1, 2) / 8, mask).softmax(-1)
            x = x + (weights @ v).unflatten(0, (ROWS, 2)).transpose(1, 2).flatten(2)
            x = x + down(up(x).tanh())
        return x


class TorchEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, ids, mask):
        return self.layers(self.words(ids), src_key_padding_mask=(1 - mask) * LOWEST)


def t5():
    config = transformers.T5Config(**SIZES, d_ff=4 * WIDTH, dropout_rate=0)
    return Wrapped(transformers.T5EncoderModel(config))


def windowed(kind, **changes):
    return automatic(kind, attn_implementation="eager", num_hidden_layers=4, **changes)


def automatic(kind, **changes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes, use_cache=False)
    return Wrapped(transformers.AutoModel.from_config(config))


def bert(**changes):
    config = transformers.BertConfig(**SIZES | NO_DROPOUT | changes)
    return Wrapped(transformers.BertModel(config, add_pooling_layer=False))


def deberta(kind="deberta-v2", **changes):
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    return automatic(kind, max_relative_positions=24, **relative | NO_DROPOUT | changes)


BODIES = {
    "sdpa": bert,
    "eager": lambda: bert(attn_implementation="eager"),
    "dropout": lambda: bert(hidden_dropout_prob=0.2, attention_probs_dropout_prob=0.2),
    "llama": lambda: automatic("llama"),
    "bloom": lambda: automatic("bloom"),
    "neo": lambda: automatic("gpt_neo", attention_types=[[["global", "local"], 1]], window_size=13),
    "torch": TorchEncoder,
    "t5": t5,
    "deberta": lambda: deberta(share_att_key=True, position_buckets=20, num_hidden_layers=3),
    "deberta 1": lambda: deberta("deberta"),
    "deberta, queries only": lambda: deberta(pos_att_type=["c2p"]),
    "mistral": lambda: windowed("mistral", sliding_window=3, num_key_value_heads=1),
    "modernbert": lambda: windowed("modernbert", local_attention=4, pad_token_id=0),
    "filled": lambda: Handwritten(filled),
    "filled high": lambda: Handwritten(functools.partial(filled, filler=-1e4)),
    "added": lambda: Handwritten(added),
    "filled and added": lambda: Handwritten(filled_and_added),
    "time first": TimeFirst,
}


def mean(x, mask):
    weights = mask[..., None].float()
    return (x * weights).sum(1) / weights.sum(1).clamp(min=1)


def last(x, mask):
    return x[torch.arange(ROWS), (mask * torch.arange(LENGTH)).amax(1)]


READERS = {
    "first": lambda x, mask: x[:, 0],
    "mean": mean,
    "highest": lambda x, mask: x.masked_fill(mask[..., None] == 0, -9).amax(1),
    "last": last,
    "tokens": lambda x, mask: x,
    "next": lambda x, mask: x[:, :-1],
    "everything": lambda x, mask: x.mean(1),
}


class Network(nn.Module):
    def __init__(self, body, reader):
        super().__init__()
        self.body, self.read, self.head = BODIES[body](), READERS[reader], nn.Linear(WIDTH, 5)

    def forward(self, ids, mask):
        return self.head(self.read(self.body(ids, mask), mask))


def masks(random):
    """Each with whether it has padding that nothing sees."""
    right = np.arange(LENGTH) < random.integers(1, LENGTH * 3 // 4, (ROWS, 1))
    yield right, True
    yield right[:, ::-1], False  # A causal model's first queries see no key.
    yield (random.random((ROWS, LENGTH)) < 0.3) | (np.arange(LENGTH) == 0), True
    yield right & (np.arange(ROWS) != 3)[:, None], False
    yield np.ones_like(right), False
    yield np.zeros_like(right), False


def batch_of(random, mask, reader):
    labels = random.integers(5, size=(ROWS, LENGTH))
    # A few of the labels are on padding.
    labels[~mask & (random.random(mask.shape) < 0.9)] = -100
    labels[0, 1] = 2
    labels = {"tokens": labels, "next": labels[:, 1:]}.get(reader, random.integers(5, size=ROWS))
    ids = random.integers(1, WORDS, (ROWS, LENGTH))
    return {"ids": ids, "mask": mask.astype(np.int64), "labels": labels}


@functools.cache
def exported(body, reader):
    torch.manual_seed(0)
    network, file = Network(body, reader), io.BytesIO()
    with torch.no_grad():  # Or the exporter would merge equal weights.
        for weight in network.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.02)
    ids = torch.randint(1, WORDS, (ROWS, LENGTH))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (ids, (ids > 9).long()),
            file,
            dynamo=False,
            input_names=["ids", "mask"],
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    return network, file.getvalue()


def trainer_of(body, reader, **options):
    loss, optimizer = benday.loss.cross_entropy(axis=-1), benday.optim.SGD(0)
    return benday.Trainer(exported(body, reader)[1], loss=loss, optimizer=optimizer, **options)


def truth(network, batch):
    network.zero_grad()
    ids, mask, labels = (torch.tensor(each) for each in batch.values())
    loss = functional.cross_entropy(network(ids, mask).reshape(-1, 5), labels.flatten())
    loss.backward()
    return loss.item(), {name: each.grad.numpy() for name, each in network.named_parameters()}


def assert_same(trainer, batch, loss, gradients):
    actual = trainer.gradients(batch)
    assert actual.keys() == gradients.keys()
    largest = max(np.abs(each).max() for each in gradients.values())
    for name, expected in gradients.items():
        assert_allclose(actual[name], expected, rtol=1e-3, atol=2e-5 * largest, err_msg=name)
    assert trainer.step(batch) == pytest.approx(loss, rel=2e-5)


def packs(trainer, batch):
    return "order_rows" in trainer._native.dump_ir(batch, "skip_padding")


@pytest.mark.parametrize(
    ("body", "reader"),
    [
        *[("sdpa", reader) for reader in READERS],
        ("eager", "first"),
        ("eager", "tokens"),
        ("llama", "next"),
        ("llama", "last"),
        ("time first", "mean"),
        ("bloom", "next"),
        ("neo", "next"),
        ("torch", "mean"),
        ("t5", "mean"),
        *[("deberta", reader) for reader in ["first", "mean", "everything"]],
        ("deberta, queries only", "last"),
        ("deberta 1", "mean"),
        ("mistral", "next"),
        ("modernbert", "mean"),
        ("modernbert", "tokens"),
        ("filled", "first"),
        ("filled", "tokens"),
        ("filled high", "tokens"),
        ("added", "tokens"),
        ("filled and added", "next"),
    ],
)
def test_results_are_pytorchs(body, reader):
    random, trainer = np.random.default_rng(1), trainer_of(body, reader)
    for mask, has_unseen_padding in masks(random):
        batch = batch_of(random, mask, reader)
        if body == "time first" and not mask.any(1).all():
            continue  # Adding -10000 to a whole row leaves its scores three digits.
        assert_same(trainer, batch, *truth(exported(body, reader)[0], batch))
        if has_unseen_padding:
            assert packs(trainer, batch) == (reader != "everything")


@pytest.mark.parametrize(
    "body",
    [
        "torch",
        "t5",
        "deberta",
        "deberta 1",
        "mistral",
        "modernbert",
        "neo",
        "bloom",
        "filled",
        "filled and added",
    ],
)
def test_packing_reaches_the_first_layer(body):
    random = np.random.default_rng(3)
    batch = batch_of(random, np.arange(LENGTH) < np.full((ROWS, 1), 5), "mean")
    text = trainer_of(body, "mean")._native.dump_ir(batch, "skip_padding")
    assert re.search(r"= matmul\(.* : f32\[(\d+),", text)[1] == str(5 * ROWS)


@pytest.mark.parametrize("options", [{"accumulate": 2}, {"replicas": 2}], ids=str)
def test_the_fullest_part_decides(options):
    random, trainer = np.random.default_rng(2), trainer_of("sdpa", "tokens", **options)
    for lengths in [(2, 9), (9, 2), (3, LENGTH)]:
        halves = [np.tile(np.arange(LENGTH) < length, (ROWS, 1)) for length in lengths]
        batch = batch_of(random, halves[0], "tokens")
        other = batch_of(random, halves[1], "tokens")
        batch = {name: np.concatenate([batch[name], other[name]]) for name in batch}
        assert_same(trainer, batch, *truth(exported("sdpa", "tokens")[0], batch))
        assert packs(trainer, batch) == (LENGTH not in lengths)


@pytest.mark.parametrize("reader", ["first", "tokens"])
def test_dropout_draws_as_it_does_without_packing(reader):
    random = np.random.default_rng(3)
    batch = batch_of(random, next(masks(random))[0], reader)
    trainer, plain = (trainer_of("dropout", reader, device=each) for each in ["cpu", "reference"])
    assert packs(trainer, batch)
    gradients = plain.gradients(batch)
    assert_same(trainer, batch, plain.step(batch), gradients)


@pytest.mark.parametrize("options", [{}, {"train": ["head.*", "*.bias"]}], ids=str)
def test_no_bit_depends_on_the_counts_that_came_before(options):
    random = np.random.default_rng(6)
    short, long = (
        batch_of(random, np.tile(np.arange(LENGTH) < length, (ROWS, 1)), "next")
        for length in (4, 9)
    )
    fresh, used = (trainer_of("llama", "next", **options) for _ in range(2))
    used.gradients(short)
    np.testing.assert_equal(used.gradients(long), fresh.gradients(long))


def test_inference_skips_only_what_no_output_has():
    random = np.random.default_rng(4)
    batch = batch_of(random, next(masks(random))[0], "first")
    inputs = {"ids": batch["ids"], "mask": batch["mask"]}
    for body, reader in [("sdpa", "first"), ("sdpa", "tokens"), ("deberta", "tokens")]:
        network, model = exported(body, reader)
        (actual,) = benday.Runner(model).run(inputs).values()
        assert_allclose(actual, network(*map(torch.tensor, inputs.values())).detach(), atol=2e-5)


def test_a_step_takes_less_memory_and_still_checks_all_indices():
    random, trainer = np.random.default_rng(5), trainer_of("sdpa", "mean")
    short = np.tile(np.arange(LENGTH) < 4, (ROWS, 1))
    batch, full = (batch_of(random, mask, "mean") for mask in [short, short | True])
    assert trainer.plan(batch).arena_bytes < trainer.plan(full).arena_bytes
    batch["ids"][-1, -1] = WORDS
    with pytest.raises(benday.Error, match="index"):
        trainer.step(batch)
