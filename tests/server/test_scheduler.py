"""The scheduler, driven by events and a fake clock."""

import threading
from collections import defaultdict
from contextlib import nullcontext

import pytest
from serving import TIMEOUT_SECONDS, wait_until

from polyspan.core import threads
from polyspan.server.scheduler import Scheduler


class Harness:
    """A one-core scheduler. A job named "slow..." takes steps until it is released."""

    def __init__(self):
        self.now, self.batches, self.futures = 0.0, [], []
        self.cpu_time = 0.0
        self.step_counts, self.releases = defaultdict(int), {}
        self.scheduler = Scheduler(self.run_batch, 1, lambda: self.now, lambda: self.cpu_time)

    def run_batch(self, names, on_step):
        self.batches.append(list(names))
        for name in names:
            while name.startswith(("slow", "blocked")) and not self.releases[name].wait(0.001):
                if name.startswith("slow"):
                    on_step()
                    self.step_counts[name] += 1
            if name == "invalid":
                raise ValueError(name)
        return [name.upper() for name in names]

    def submit(self, name, byte_count=30, batch_key="model"):
        self.releases[name] = threading.Event()
        self.futures.append(self.scheduler.submit(name, byte_count, batch_key))
        return self.futures[-1]

    def run_as_batch(self, *names):
        """Queue `names` behind two blocked jobs, then free one slot."""
        self.submit("blocked1"), self.submit("blocked2")
        futures = [self.submit(name) for name in names]
        for index in range(len(names) - 1):
            self.submit(f"other{index}", batch_key="other model")
        self.releases["blocked1"].set()
        wait_until(lambda: list(names) in self.batches)
        return futures

    def wait_for_step(self, name):
        step_count = self.step_counts[name]
        wait_until(lambda: self.step_counts[name] > step_count + 1)


@pytest.fixture
def harness():
    yield (harness := Harness())
    for future in harness.futures:
        future.cancel()
    for release in harness.releases.values():
        release.set()
    harness.scheduler.close()


@pytest.mark.parametrize("byte_count", [2000, 12_000, 100_000, 1_000_000])
def test_small_job_overtakes_200_larger_jobs_of_which_one_starts(harness, byte_count):
    for index in range(200):
        harness.submit(f"slow{index}", byte_count)
    harness.wait_for_step("slow0")
    assert harness.submit("small").result(TIMEOUT_SECONDS) == "SMALL"
    assert harness.batches == [["slow0"], ["small"]]


def test_small_job_neither_waits_for_nor_joins_larger_jobs_of_its_level(harness):
    for index in range(200):
        harness.submit(f"slow{index}", 900)
    assert harness.submit("small").result(TIMEOUT_SECONDS) == "SMALL"
    assert ["small"] in harness.batches


def test_batch_takes_the_oldest_job_before_smaller_ones(harness):
    harness.submit("blocked1"), harness.submit("blocked2")
    oldest = harness.submit("long", 300)
    harness.now = 0.01
    for index in range(5):
        harness.submit(f"short{index}", 100)
    harness.releases["blocked1"].set()
    assert oldest.result(TIMEOUT_SECONDS) == "LONG"
    assert harness.batches[2][:2] == ["short0", "long"]


def test_large_job_pauses_for_small_job_but_does_not_starve(harness):
    harness.submit("slow", 1_000_000)
    harness.wait_for_step("slow")
    harness.submit("blocked")
    wait_until(lambda: harness.scheduler._condition._waiters)
    harness.now = 0.45
    harness.wait_for_step("slow")


def test_preempted_job_releases_its_threads(harness, monkeypatch):
    def get_thread_count():
        with threads.reserve_threads("engine", 8) as thread_count:
            return thread_count

    def run_with_threads(names, on_step):
        with threads.reserve_threads("engine", 8) if names == ["slow"] else nullcontext():
            return harness.run_batch(names, on_step)

    monkeypatch.setattr(threads, "count_cores", lambda: 8)
    harness.scheduler._run_batch = run_with_threads
    harness.submit("slow", 1_000_000)
    harness.wait_for_step("slow")
    assert get_thread_count() == 4
    harness.submit("blocked")
    wait_until(lambda: get_thread_count() == 8)
    harness.releases["blocked"].set()
    harness.wait_for_step("slow")
    assert get_thread_count() == 4


def test_expensive_small_jobs_are_demoted_and_still_finish(harness):
    futures = [harness.submit(name) for name in ("slow1", "slow2")]
    harness.wait_for_step("slow1"), harness.wait_for_step("slow2")
    small = harness.submit("small")
    harness.cpu_time = 0.35
    assert small.result(TIMEOUT_SECONDS) == "SMALL"
    wait_until(lambda: not harness.scheduler._tasks[0])
    harness.releases["slow1"].set(), harness.releases["slow2"].set()
    assert [future.result(TIMEOUT_SECONDS) for future in futures] == ["SLOW1", "SLOW2"]
    # One job took the next level's only slot, and the other restarted.
    assert sorted(harness.batches.count([name]) for name in ("slow1", "slow2")) == [1, 2]


def test_wall_clock_time_demotes_no_job(harness):
    harness.submit("slow")
    harness.wait_for_step("slow")
    harness.now = 100
    harness.wait_for_step("slow")
    assert len(harness.scheduler._tasks[0]) == 1


def test_batch_that_exceeds_its_time_slice_is_split(harness):
    cheap, expensive = harness.run_as_batch("cheap", "slow")
    harness.cpu_time = 0.35
    assert cheap.result(TIMEOUT_SECONDS) == "CHEAP" and not expensive.done()


def test_failure_does_not_affect_other_jobs_in_the_batch(harness):
    invalid, valid = harness.run_as_batch("invalid", "valid")
    assert valid.result(TIMEOUT_SECONDS) == "VALID"
    assert isinstance(invalid.exception(TIMEOUT_SECONDS), ValueError)


def test_cancellation_does_not_affect_other_jobs_in_the_batch(harness):
    cancelled, remaining = harness.run_as_batch("slow", "remaining")
    assert cancelled.cancel()
    harness.cpu_time = 0.35
    assert remaining.result(TIMEOUT_SECONDS) == "REMAINING"
    assert ["slow"] not in harness.batches


def test_cancellation_stops_running_job_and_skips_queued_job(harness):
    running, queued, last = (harness.submit(name, 10**6) for name in ("slow", "queued", "last"))
    harness.wait_for_step("slow")
    assert queued.cancel() and running.cancel()
    assert last.result(TIMEOUT_SECONDS) == "LAST"
    assert harness.batches == [["slow"], ["last"]]


def test_smallest_job_starts_first_unless_a_larger_one_has_aged(harness):
    harness.submit("blocked", 4000)
    wait_until(lambda: harness.batches)
    harness.submit("old", 4000)
    harness.now = 100
    last = harness.submit("larger", 4000)
    harness.submit("smaller", 2000)
    harness.releases["blocked"].set()
    last.result(TIMEOUT_SECONDS)
    assert harness.batches[1:] == [["old"], ["smaller"], ["larger"]]
