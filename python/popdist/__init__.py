"""Graphcore's popdist: where this process stands among those that mpirun has started."""

import os

from benday import _job

_REPLICAS = "BENDAY_POPDIST_LOCAL_REPLICAS"


def isPopdistEnvSet() -> bool:
    return _job.is_one_of_several()


def getNumInstances() -> int:
    return _job.join().size() if isPopdistEnvSet() else 1


def getInstanceIndex() -> int:
    return _job.join().rank() if isPopdistEnvSet() else 0


def getNumLocalReplicas() -> int:
    """One, unless BENDAY_POPDIST_LOCAL_REPLICAS gives more."""
    text = os.environ.get(_REPLICAS, "1")
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{_REPLICAS} must be a positive number, not {text!r}")
    return int(text)


def getNumTotalReplicas() -> int:
    return getNumInstances() * getNumLocalReplicas()


def getReplicaIndexOffset() -> int:
    return getInstanceIndex() * getNumLocalReplicas()
