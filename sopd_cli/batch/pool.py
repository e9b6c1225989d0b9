"""Jobs on worker processes.

A process pool breaks as a whole when one of its workers dies, and can't say which job that worker
held. So each worker here is a pool of one, a *lane*: when the kernel kills it for memory, its
current job fails, the jobs queued behind that go back in line, and the other lanes never notice.
Progress travels through shared memory, which the main process reads a few times a second.
"""

import ctypes
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, NamedTuple

from sopd_cli.batch.job import Job, Task, run_job
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.plan import Plan
from sopd_cli.batch.resources import use_threads
from sopd_cli.batch.stopping import Stop
from sopd_cli.batch.watching import Watcher
from sopd_cli.monitor import Progress
from sopd_cli.status import Status

TICK = 0.1  # seconds between looks at the workers
BRIEF = 0.05  # a lane whose jobs take less than this keeps a few queued, so as never to idle
QUEUED = 4
DIED = (
    "its worker process was killed, most likely for memory; give the job more, "
    "lower --jobs, or state what it has with --max-memory"
)

# Forked workers start with every module loaded. Apple's libraries don't survive a fork.
_CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class _Gauge(ctypes.Structure):
    """A worker's `Progress`. A torn read shows for one frame at most, so there is no lock."""

    _fields_ = (
        ("pid", ctypes.c_int64),
        ("stage", ctypes.c_char * 64),
        ("iteration", ctypes.c_int64),
        ("relative_error", ctypes.c_double),
        ("done", ctypes.c_int64),
        ("total", ctypes.c_int64),
        ("unit", ctypes.c_char * 16),
    )

    def write(self, progress: Progress) -> None:
        self.stage, self.unit = progress.stage.encode()[:63], progress.unit.encode()[:15]
        self.iteration, self.done = progress.iteration, progress.done or 0
        self.total = progress.total or 0
        error = progress.relative_error
        self.relative_error = math.nan if error is None else error

    def read(self) -> Progress:
        stage, unit = self.stage.decode(errors="ignore"), self.unit.decode(errors="ignore")
        error = None if math.isnan(self.relative_error) else self.relative_error
        return Progress(stage or "starting", self.iteration, error, self.done, self.total, unit)


_worker: tuple[Task, Stop, _Gauge]  # in a worker process only


def _start_worker(task: Task, gauge: _Gauge) -> None:
    global _worker
    stop = Stop()
    stop.listen()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process passes Ctrl-C on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()
    gauge.pid = os.getpid()
    _worker = task, stop, gauge


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(job: Job, threads: int) -> tuple[Outcome, bool]:
    task, stop, gauge = _worker
    started = time.monotonic()
    use_threads(threads)
    outcome = run_job(job, task, stop, gauge.write)
    brief = time.monotonic() - started < BRIEF
    if not brief:
        gc.collect()  # a reference cycle could keep this tensor in memory beside the next
    return outcome, brief


class _Waiting(NamedTuple):
    job: Job
    memory: int


class _Lane:
    def __init__(self, task: Task) -> None:
        self.gauge: Any = _CONTEXT.RawValue(_Gauge)
        self.gauge.relative_error = math.nan
        self.executor = ProcessPoolExecutor(1, _CONTEXT, _start_worker, (task, self.gauge))
        self.queue: deque[tuple[_Waiting, Future]] = deque()
        self.brief = False

    @property
    def memory(self) -> int:
        return max((waiting.memory for waiting, _ in self.queue), default=0)

    def ask_to_stop(self) -> None:
        if self.queue and self.gauge.pid:
            with suppress(ProcessLookupError):
                os.kill(self.gauge.pid, signal.SIGUSR1)


class Pool:
    def __init__(self, plan: Plan, stop: Stop, watcher: Watcher) -> None:
        self.plan, self.stop, self.watcher = plan, stop, watcher
        self.lanes = [_Lane(plan.task) for _ in range(plan.workers)]
        self.unmeasured = deque(plan.jobs)
        self.waiting: deque[_Waiting] = deque()
        self._next_look = time.monotonic() + TICK

    def run(self) -> list[Job]:
        """Run jobs until all are done or a stop is requested, and return those never started."""
        try:
            while self._dispatch():
                wait(self._running(), TICK, FIRST_COMPLETED)
                for index in range(len(self.lanes)):
                    self._collect(index)
                self._look()
        finally:  # on an error here, such as a closed stdout, fits still keep their progress
            while not all(future.done() for lane in self.lanes for _, future in lane.queue):
                for lane in self.lanes:
                    lane.ask_to_stop()
                time.sleep(TICK)
            for lane in self.lanes:
                lane.executor.shutdown()
        return [waiting.job for waiting in self.waiting] + list(self.unmeasured)

    def _running(self) -> list[Future]:
        return [lane.queue[0][1] for lane in self.lanes if lane.queue]

    def _dispatch(self) -> bool:
        """Hand out jobs in order while there is room. Return whether any is running."""
        while not self.stop.requested and (self.waiting or self.unmeasured):
            if not self.waiting:
                job = self.unmeasured.popleft()
                self.waiting.append(_Waiting(job, self.plan.memory_needed(job)))
            waiting = self.waiting[0]
            index = self._lane_for(waiting.memory)
            if index is None:
                break
            lane = self.lanes[index]
            try:
                future = lane.executor.submit(_work, waiting.job, self.plan.threads(waiting.memory))
            except BrokenProcessPool:
                if lane.queue:
                    break  # `_collect` finds which job it was
                self._replace(index)
            else:
                lane.queue.append((self.waiting.popleft(), future))
        return bool(self._running())

    def _lane_for(self, memory: int) -> int | None:
        index, lane = min(enumerate(self.lanes), key=lambda pair: len(pair[1].queue))
        plenty = len(self.unmeasured) > QUEUED * len(self.lanes)
        if len(lane.queue) >= (QUEUED if lane.brief and plenty else 1):
            return None
        elsewhere = sum(other.memory for other in self.lanes if other is not lane)
        return index if not elsewhere or elsewhere + memory <= self.plan.memory else None

    def _collect(self, index: int) -> None:
        lane = self.lanes[index]
        while lane.queue and lane.queue[0][1].done():
            waiting, future = lane.queue.popleft()
            try:
                outcome, lane.brief = future.result()
            except BrokenProcessPool:
                outcome = Outcome.without_model(waiting.job.name, Status.FAILED, error=DIED)
                self.waiting.extendleft(behind for behind, _ in reversed(lane.queue))
                lane.queue.clear()
                self._replace(index)
            self.stop.requested |= outcome.status == Status.INTERRUPTED
            self.watcher.finish(outcome)

    def _replace(self, index: int) -> None:
        self.lanes[index].executor.shutdown()
        self.lanes[index] = _Lane(self.plan.task)

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + TICK
        for lane in self.lanes:
            if self.stop.requested:
                lane.ask_to_stop()
            if lane.queue:
                self.watcher.advance(lane.queue[0][0].job.name, lane.gauge.read())
