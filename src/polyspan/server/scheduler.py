"""A preemptive multilevel feedback queue that batches small jobs.

A job enters the first level that admits its size. Size only estimates cost, so a job that exceeds
its level's time slice is demoted. Running jobs pause while a lower level has work. Each level has
a fixed number of slots, which bounds the threads and the memory of started jobs.
"""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from polyspan.core.threads import suspend_reservations

SMALL_JOB_BYTES = 1024
_LEVEL_MAX_BYTES = (SMALL_JOB_BYTES, 4096, 16_384, 131_072, math.inf)
# CPU time: by wall-clock time, a busy machine would demote cheap jobs.
_TIME_SLICE_SECONDS = (0.25, 0.75, 3, 24, math.inf)
_PREEMPTING_LEVEL_COUNT = 3  # the levels above these divide the cores instead
_MAX_BATCH_BYTES = 4096
_SIZE_RATIO = 4  # a job is not batched with, or kept waiting by, jobs this much larger
# Within a level the smallest job starts first. Aging bounds how long a larger one is overtaken.
_DELAY_SECONDS_PER_BYTE = 0.02
_MAX_DELAY_SECONDS = 300
# Preemption is suspended for the end of each period, so that no running job starves.
_PERIOD_SECONDS = 0.5
_PREEMPTION_SECONDS = 0.4

type StepCallback = Callable[[], None]


class _TaskInterruptedError(Exception):
    """Raised by the step callback to unwind a task that was cancelled or must restart."""


@dataclass(eq=False)
class _Job[Input, Output]:
    value: Input
    byte_count: int
    batch_key: Hashable | None  # None: the job runs alone
    arrival_time: float
    level: int
    future: Future[Output] = field(default_factory=Future)

    @property
    def priority(self) -> float:
        """The time by which jobs are ordered: the arrival, plus a delay that grows with size."""
        delay = min(self.byte_count * _DELAY_SECONDS_PER_BYTE, _MAX_DELAY_SECONDS)
        return self.arrival_time + delay


@dataclass(eq=False)
class _Task[Input, Output]:
    """A started batch of jobs. It occupies one slot of `level`."""

    jobs: list[_Job[Input, Output]]
    level: int
    thread_id: int = 0  # of the thread that calls `run_batch`
    cpu_seconds: float = 0
    thread_state: threading.local = field(default_factory=threading.local)
    is_interrupted: bool = False


class Scheduler[Input, Output]:
    """Runs jobs on worker threads, cheapest first.

    `run_batch(values, on_step)` returns one output per value, and calls `on_step` from any thread
    before each bounded unit of work. It may be called again for the same value. `core_count` sets
    the slots per level, `clock` returns wall-clock seconds, and `cpu_clock` the calling
    thread's CPU seconds.
    """

    def __init__(
        self,
        run_batch: Callable[[Sequence[Input], StepCallback], Sequence[Output]],
        core_count: int,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
    ) -> None:
        self._run_batch, self._clock, self._cpu_clock = run_batch, clock, cpu_clock
        # The extra slot keeps the cores busy while a task waits for the GIL.
        self._slot_counts = (core_count + 1, core_count, core_count, 1, 1)
        self._queues: list[list[_Job[Input, Output]]] = [[] for _ in self._slot_counts]
        self._tasks: list[list[_Task[Input, Output]]] = [[] for _ in self._slot_counts]
        self._batch_bytes = _MAX_BATCH_BYTES // 2  # adapts to the speed of `run_batch`
        self._condition = threading.Condition()
        self._pool = ThreadPoolExecutor(sum(self._slot_counts) + 1)

    def submit(self, value: Input, byte_count: int, batch_key: Hashable) -> Future[Output]:
        """Queue `value`, of size `byte_count`. Small jobs with equal `batch_key` may be batched.

        Cancelling the returned future stops the job at its next step, even after it has started.
        """
        level = bisect_left(_LEVEL_MAX_BYTES, byte_count)
        job = _Job[Input, Output](value, byte_count, batch_key, self._clock(), level)
        job.future.add_done_callback(self._remove_job_if_cancelled)
        with self._condition:
            self._queues[job.level].append(job)
            self._start_tasks()
        return job.future

    def close(self) -> None:
        """Wait for all submitted jobs, then stop the worker threads."""
        with self._condition:
            self._condition.wait_for(lambda: not any(self._tasks))
        self._pool.shutdown()

    def _remove_job_if_cancelled(self, future: Future[Output]) -> None:
        """If `future` is cancelled, remove its job from the queues and wake the paused tasks."""
        if future.cancelled():
            with self._condition:
                for queue in self._queues:
                    queue[:] = [job for job in queue if job.future is not future]
                self._condition.notify_all()

    def _has_free_slot(self, level: int) -> bool:
        """Return whether `level` has fewer started tasks than slots."""
        return len(self._tasks[level]) < self._slot_counts[level]

    def _can_use_reserve_slot(self, level: int) -> bool:
        """Return whether the next job of `level` may start in the one slot beyond the limit.

        That requires level 0, the slot to be free, and a job much smaller than each running one.
        """
        if level or len(self._tasks[0]) > self._slot_counts[0]:
            return False
        size_limit = _SIZE_RATIO * min(self._queues[0], key=attrgetter("priority")).byte_count
        return all(task.jobs[0].byte_count > size_limit for task in self._tasks[0])

    def _start_tasks(self) -> None:
        """Start queued jobs in every free slot. The caller holds the lock."""
        for level, queue in enumerate(self._queues):
            while queue and (self._has_free_slot(level) or self._can_use_reserve_slot(level)):
                task = _Task(self._pop_batch(level), level)
                self._tasks[level].append(task)
                self._pool.submit(self._run_task, task)

    def _pop_batch(self, level: int) -> list[_Job[Input, Output]]:
        """Remove and return the next job in `level`'s queue, and the jobs batched with it.

        Only level 0 batches: the oldest jobs of similar size with an equal `batch_key`, up to a
        byte limit. About half of the queue is left for the next free slot.
        """
        queue = self._queues[level]
        first = min(queue, key=attrgetter("priority"))
        # By priority, a long sentence would wait for seconds behind a stream of short ones.
        candidates = sorted(queue, key=attrgetter("arrival_time"))
        candidates.remove(first)
        batch, byte_count = [first], first.byte_count
        if level == 0 and first.batch_key is not None:
            for job in candidates:
                if len(batch) > len(queue) // 2 or byte_count + job.byte_count > self._batch_bytes:
                    break
                is_similar = job.byte_count <= _SIZE_RATIO * first.byte_count
                if is_similar and job.batch_key == first.batch_key:
                    batch.append(job)
                    byte_count += job.byte_count
        queue[:] = [job for job in queue if job not in batch]
        return batch

    def _run_task(self, task: _Task[Input, Output]) -> None:
        """Run `task` and resolve its futures, then free its slot and start queued jobs.

        If it is interrupted, or is a batch that fails, its jobs are requeued to run alone. The byte
        limit of batches shrinks after an interrupted batch, and grows after any other.
        """
        on_step, retry_jobs = partial(self._wait_for_turn, task), []
        task.thread_id, task.thread_state.cpu_time = threading.get_ident(), self._cpu_clock()
        try:
            on_step()
            outputs = self._run_batch([job.value for job in task.jobs], on_step)
            for job, output in list(zip(task.jobs, outputs, strict=True)):
                if job.future.set_running_or_notify_cancel():
                    job.future.set_result(output)
        except BaseException as error:  # a panic in a Rust extension is no Exception
            if task.is_interrupted or len(task.jobs) > 1:
                retry_jobs = task.jobs  # unbatched, so that one job cannot fail or delay another
            elif task.jobs[0].future.set_running_or_notify_cancel():
                task.jobs[0].future.set_exception(error)
        with self._condition:
            self._tasks[task.level].remove(task)
            if len(task.jobs) > 1:  # additive increase, multiplicative decrease
                limit = self._batch_bytes // 2 if task.is_interrupted else self._batch_bytes + 64
                self._batch_bytes = max(SMALL_JOB_BYTES // 2, min(limit, _MAX_BATCH_BYTES))
            for job in retry_jobs:
                if not job.future.cancelled():
                    job.batch_key = None
                    self._queues[job.level].append(job)
            self._start_tasks()
            self._condition.notify_all()

    def _wait_for_turn(self, task: _Task[Input, Output]) -> None:
        """Add to `task`'s CPU time, demote it past its time slice, and block while preempted.

        Raise _TaskInterruptedError if it is cancelled or must restart.
        """
        # Threads that `run_batch` starts have no previous reading: their clocks start at zero.
        previous_cpu_time = getattr(task.thread_state, "cpu_time", 0)
        task.thread_state.cpu_time = cpu_time = self._cpu_clock()
        with self._condition:
            task.cpu_seconds += cpu_time - previous_cpu_time
            while not task.is_interrupted and not all(job.future.cancelled() for job in task.jobs):
                remaining_seconds = _PREEMPTION_SECONDS - self._clock() % _PERIOD_SECONDS
                lower_levels = self._tasks[: min(task.level, _PREEMPTING_LEVEL_COUNT)]
                if task.cpu_seconds > _TIME_SLICE_SECONDS[task.level]:
                    self._demote_task(task)
                elif remaining_seconds > 0 and any(lower_levels):
                    with suspend_reservations(task.thread_id):
                        self._condition.wait(remaining_seconds)
                else:
                    return
            task.is_interrupted = True
            raise _TaskInterruptedError

    def _demote_task(self, task: _Task[Input, Output]) -> None:
        """Move `task` to a free slot of the next level, or else mark it as interrupted.

        A batch is always interrupted, and its jobs keep their level. If the next level is full, a
        single job is assigned to it for its restart, and its `byte_count` is multiplied by 4.
        """
        if len(task.jobs) > 1:
            task.is_interrupted = True
        elif self._has_free_slot(task.level + 1):
            self._tasks[task.level].remove(task)
            task.level += 1
            self._tasks[task.level].append(task)
            self._start_tasks()
        else:
            task.is_interrupted = True
            (job,) = task.jobs
            job.level = task.level + 1
            job.byte_count *= 4  # it is ranked among jobs about that much larger
        self._condition.notify_all()
