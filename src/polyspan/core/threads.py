"""The usable CPU core count, and its division among concurrent callers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_reservations: dict[object, tuple[object, int]] = {}  # token -> (owner, ID of the calling thread)
_suspensions: dict[object, int] = {}  # token -> ID of a thread whose reservations do not count


def count_cores() -> int:
    """Return the usable core count: the minimum of the CPU affinity and the cgroup CPU quota."""
    from loky import cpu_count  # imported late, as only commands that start threads need it

    quota_core_count: int = cpu_count()
    return min(quota_core_count, os.process_cpu_count() or 1)  # which honors PYTHON_CPU_COUNT


@contextmanager
def reserve_threads(owner: object, max_thread_count: int) -> Iterator[int]:
    """Yield the number of threads that the caller may use without oversubscribing the CPU.

    `max_thread_count` is divided among the active callers with the same `owner`, and the cores
    among all active callers. A caller is active inside this context, unless it is suspended.
    """
    suspended_ids = set(_suspensions.copy().values())
    active_owners = [owner] + [
        other_owner
        for other_owner, thread_id in _reservations.copy().values()
        if thread_id not in suspended_ids
    ]
    _reservations[token := object()] = owner, threading.get_ident()
    try:
        owner_count = sum(other_owner is owner for other_owner in active_owners)
        yield max(1, min(max_thread_count // owner_count, count_cores() // len(active_owners)))
    finally:
        del _reservations[token]


@contextmanager
def suspend_reservations(thread_id: int) -> Iterator[None]:
    """Make `reserve_threads` ignore the reservations of the paused thread `thread_id`."""
    _suspensions[token := object()] = thread_id
    try:
        yield
    finally:
        del _suspensions[token]
