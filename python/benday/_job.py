"""The processes that mpirun started together."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

from benday import _native

_Result = TypeVar("_Result")


def is_one_of_several() -> bool:
    """Whether a launcher started this process with others. Loads nothing."""
    return _native.launched_processes() > 1


@functools.cache
def join() -> _native.Job:
    return _native.Job.join()


def together(job: _native.Job | None, work: Callable[[], _Result]) -> _Result:
    """Runs work that all ranks do, so that an exception on one is an error on the others."""
    return work() if job is None else cast(_Result, job.share_errors(work))
