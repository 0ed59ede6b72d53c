"""The processes that share a session's replicas."""

import numpy as np

from benday import _job, _native
from benday._arrays import Array
from popart._errors import popart_exception, translated
from popart._options import SessionOptions


class Ranks:
    """Alone, unless the options ask for more replicas than this process has."""

    @translated()
    def __init__(self, options: SessionOptions) -> None:
        self.local = options.replicatedGraphCount
        self.replicas = options.getGlobalReplicationFactor()
        self.first = options.globalReplicaOffset
        given = options.globalReplicationFactor, self.first
        if not options.enableDistributedReplicatedGraphs and given not in [(1, 0), (self.local, 0)]:
            raise popart_exception(
                "globalReplicationFactor and globalReplicaOffset need "
                "enableDistributedReplicatedGraphs"
            )
        self.job: _native.Job | None = None
        if self.replicas != self.local and _job.is_one_of_several():
            self.job = _job.join()
        _job.together(self.job, self._check)

    @property
    def count(self) -> int:
        return self.job.size() if self.job else 1

    def _check(self) -> None:
        if self.replicas != self.local * self.count:
            raise popart_exception(
                f"With enableDistributedReplicatedGraphs, globalReplicationFactor must be "
                f"replicatedGraphCount ({self.local}) times the processes that mpirun has started "
                f"({self.count}), but it is {self.replicas}"
            )
        if self.first != (wanted := self.local * (self.job.rank() if self.job else 0)):
            raise popart_exception(
                f"globalReplicaOffset must be the rank times replicatedGraphCount, which is "
                f"{wanted}, not {self.first}"
            )
        if self.job:
            self.job.agree(f"a session with {self.local} of {self.replicas} replicas")

    def of_rank(self, what: str, array: Array, rank: int = 0) -> Array:
        """All must call it, with arrays of one type and shape."""
        if self.job is None:
            return array
        sent = self.job.from_rank(f"{what} of rank {rank}", array.tobytes(), rank)
        return np.frombuffer(sent, array.dtype).reshape(array.shape).copy()

    def total(self, what: str, array: Array) -> Array:
        parts = np.stack([self.of_rank(what, array, rank) for rank in range(self.count)])
        return np.asarray(parts.sum(axis=0))
