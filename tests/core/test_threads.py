import io
import os

import pytest
from loky.backend import context

from polyspan.core import threads


def test_active_callers_divide_the_owner_threads_and_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "count_cores", lambda: 8)
    reserve = threads.reserve_threads
    with reserve("a", 4) as first, reserve("b", 4) as second, reserve("a", 4) as third:
        assert (first, second, third) == (4, 4, 2)
        with reserve("c", 8) as fourth:
            assert fourth == 2
    with reserve("a", 4) as thread_count:
        assert thread_count == 4


@pytest.mark.parametrize(
    ("cgroup_files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "3200000 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_core_count_respects_the_cgroup_quota(monkeypatch, cgroup_files, expected):
    contents = {f"/sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "process_cpu_count", lambda: 16)
        patch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
        patch.setattr(os.path, "exists", contents.__contains__)
        patch.setattr(context, "open", lambda path: io.StringIO(contents[path]), raising=False)
        core_count = threads.count_cores()
    assert core_count == expected
