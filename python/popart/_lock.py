"""The lock with which a session's calls take turns."""

import os
import threading
import weakref

from popart._errors import popart_runtime_error


class SessionLock:
    """Reentrant. In a child that was forked while another thread held it, entering raises."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._abandoned = False
        _LOCKS.add(self)

    def __enter__(self) -> None:
        if self._abandoned:
            raise popart_runtime_error(
                "This process was forked while another thread was in a call to the session, which "
                "may be half changed. Fork between calls, or make a new session in the child"
            )
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _check_in_child(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._abandoned = True


_LOCKS: weakref.WeakSet[SessionLock] = weakref.WeakSet()


def _check_all_in_child() -> None:
    for lock in _LOCKS:
        lock._check_in_child()


os.register_at_fork(after_in_child=_check_all_in_child)
