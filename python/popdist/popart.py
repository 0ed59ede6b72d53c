"""Sets up a popart session for the job."""

import popdist
from popart import SessionOptions


def configureSessionOptions(options: SessionOptions) -> None:
    options.replicatedGraphCount = popdist.getNumLocalReplicas()
    options.enableReplicatedGraphs = options.replicatedGraphCount > 1
    options.enableDistributedReplicatedGraphs = popdist.getNumInstances() > 1
    options.globalReplicationFactor = popdist.getNumTotalReplicas()
    options.globalReplicaOffset = popdist.getReplicaIndexOffset()
