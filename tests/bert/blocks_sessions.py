"""Runs BERT's blocks in PopART sessions."""

import collections
import re

import numpy as np
import onnx
from onnx import numpy_helper

import popart


def add_inputs(builder, arrays, any_batch=False):
    for name, array in arrays.items():
        shape = [-1, *array.shape[1:]] if any_batch else list(array.shape)
        kind = {"float32": "FLOAT"}.get(array.dtype.name, array.dtype.name.upper())
        builder.addInputTensor(kind, shape, name)


def initial_weights(builder):
    stored = onnx.load_from_string(builder.getModelProto()).graph.initializer
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}


def device(kind, ipus=1):
    manager = popart.DeviceManager()
    if kind == "cpu":
        return manager.createCpuDevice()
    return manager.createIpuModelDevice({"numIPUs": ipus})


def run(session, feed, steps=1):
    """The anchors of the last step."""
    session.prepareDevice()
    session.weightsFromHost()
    session.setRandomSeed(7)
    anchors = session.initAnchorArrays()
    for _ in range(steps):
        session.run(popart.PyStepIO(feed, anchors))
    return anchors


def trained_weights(session, initial):
    weights = {name: np.empty_like(array) for name, array in initial.items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(weights))
    return weights


def count_ops(ir):
    return collections.Counter(re.findall(r"= ([\w.]+)\(", ir))
