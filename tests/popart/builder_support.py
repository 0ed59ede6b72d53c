"""Runs what a popart.Builder has built, with the meaning that a session gives it."""

import numpy as np

import benday
import popart
from popart import _dialect


def feed(builder, array, name=""):
    return builder.addInputTensor(popart.TensorInfo(array), name)


def prepared(builder, training=False, **options):
    model = _dialect.load(builder.getModelProto())
    return _dialect.prepare(model, training, **options).model.serialize()


def evaluate(builder, outputs, inputs=None, **options):
    for output in outputs:
        builder.addOutputTensor(output)
    results = benday.Runner(prepared(builder, **options), threads=1).run(inputs or {})
    return [results[output] for output in outputs]


def trainer(builder, loss, weights):
    builder.addOutputTensor(loss)
    return benday.Trainer(
        prepared(builder, training=True),
        loss=loss,
        optimizer=benday.optim.SGD(lr=0),
        train=list(weights),
        threads=1,
    )


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)
