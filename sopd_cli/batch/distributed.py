"""A plan on a Dask cluster: one tensor spread over the workers, or whole jobs sent to them."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sopd_cli.batch.job import Job, Task, run_job
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.outputs import partial_of
from sopd_cli.batch.plan import Plan
from sopd_cli.batch.resources import use_threads
from sopd_cli.batch.stopping import Stop
from sopd_cli.batch.watching import Watcher
from sopd_cli.batch.worker import DIED
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files import reading
from sopd_cli.files.atomic import is_stream
from sopd_cli.files.sources import Source
from sopd_cli.models.settings import Resources
from sopd_cli.monitor import Progress
from sopd_cli.status import Status
from sopd_cli.tensors.cluster import GONE, TICK, Cluster, connect

QUEUED = 4  # jobs per worker thread, so that none idles while this process looks away
CALL_SECONDS = 0.5  # between a running job's words with the scheduler


def run_on_cluster(plan: Plan, stop: Stop, watcher: Watcher) -> list[Job]:
    """Return the jobs that a request to stop left unstarted."""
    if any(is_stream(source.path) for job in plan.jobs for source in job.sources):
        raise UsageError("a cluster's workers can't read a pipe; save the input as a file")
    job, task = plan.jobs[0], plan.task
    if len(plan.jobs) > 1 or not reading.would_stream(job.sources[0], task.read_options):
        if any(is_stream(job.output) for job in plan.jobs):
            raise UsageError("a cluster's workers can't write to a pipe; give --output a file")
        with _connected(plan, stop, plan.workers) as cluster:
            return _Dispatch(plan, cluster, stop, watcher).run()
    with _connected(plan, stop, plan.cpus.workers(plan.cpus.available)) as cluster:
        resources = replace(task.settings.resources, scheduler=cluster.client.scheduler.address)
        task = replace(task, settings=replace(task.settings, resources=resources))
        watcher.finish(run_job(job, task, stop, partial(watcher.advance, job.name)))
    return []


@contextmanager
def _connected(plan: Plan, stop: Stop, workers: int) -> Iterator[Cluster]:
    scheduler, threads = plan.task.settings.resources.scheduler, plan.cpus.threads_among(workers)
    assert scheduler is not None
    logging.disable()  # Dask would print tracebacks of what we explain in a line
    try:
        with ExitStack() as stack:
            with stop.abruptly():
                cluster = stack.enter_context(connect(scheduler, workers, threads, plan.memory))
            yield cluster
    finally:
        logging.disable(logging.NOTSET)


class _Dispatch:
    def __init__(self, plan: Plan, cluster: Cluster, stop: Stop, watcher: Watcher) -> None:
        self.plan, self.cluster, self.stop, self.watcher = plan, cluster, stop, watcher
        self.channel = f"sopd-{uuid.uuid4().hex}"  # names the stop event and the progress topic
        self.waiting = deque(plan.jobs)
        self.running: dict[Any, Job] = {}
        self.heard: dict[str, Progress] = {}
        options = plan.task.read_options
        labels = {letter: str(Path(path).absolute()) for letter, path in options.labels.items()}
        observed = options.observed and _absolute(options.observed)
        in_place = "never" if options.in_place == "never" else "if large"
        options = replace(options, labels=labels, observed=observed, in_place=in_place)
        # Planning found no earlier results, so one that a job meets is from its own lost attempt.
        self.task = replace(
            plan.task, read_options=options, resume=plan.task.resume or not plan.task.force
        )

    def run(self) -> list[Job]:
        for outcome in self._outcomes():
            self.watcher.finish(outcome)
        return list(self.waiting)

    def _outcomes(self) -> Iterator[Outcome]:
        """A cluster that is lost fails the inputs that it still owed."""
        try:
            self.cluster.client.subscribe_topic(self.channel, self._hear)
            while self.running or (self.waiting and not self.stop.requested):
                for future in self._tick():
                    yield self._outcome(future, self.running[future])
                    del self.running[future]
        except (SopdError, CancelledError, OSError) as error:
            cause = str(error) if isinstance(error, SopdError) else GONE
            for job in (*self.running.values(), *self.waiting):
                yield Outcome.without_model(job.name, Status.FAILED, error=cause)
            self.waiting.clear()

    def _tick(self) -> Iterable[Any]:
        """Pass on progress, send or withdraw jobs, and return the futures that finish soon."""
        from distributed import Event, wait

        for job in self.running.values():
            if progress := self.heard.pop(job.name, None):
                self.watcher.advance(job.name, progress)
        slots = max(sum(self.cluster.workers().values()), 1)
        if self.stop.requested:
            Event(self.channel, self.cluster.client).set()
            self._withdraw()
        else:
            self._submit(self.plan.cpus.jobs or QUEUED * slots)
        with suppress(TimeoutError):
            if self.running:
                return wait(list(self.running), TICK, "FIRST_COMPLETED").done
        return ()

    def _submit(self, room: int) -> None:
        while self.waiting and len(self.running) < room:
            job = self.waiting[0]
            sources = tuple(map(_absolute, job.sources))
            sent = replace(job, sources=sources, output=str(Path(job.output).absolute()))
            work = _Work(sent, self.task, self.plan.cpus.threads, self.channel)
            self.running[self.cluster.client.submit(work, pure=False)] = job
            self.waiting.popleft()

    def _withdraw(self) -> None:
        """Take back the jobs that no worker has begun: other work may hold them up for hours."""
        found = self.cluster.client.run(_begun, on_error="ignore")
        begun = set().union(*found.values())
        for future in [item for item in self.running if item.key not in begun and not item.done()]:
            self.waiting.append(self.running.pop(future))
            future.release()

    def _hear(self, event: tuple[float, Any]) -> None:
        name, *progress = event[1]
        self.heard[name] = Progress(*progress)

    def _outcome(self, future: Any, job: Job) -> Outcome:
        from distributed import KilledWorker

        try:
            outcome = future.result()
        except KilledWorker:
            return Outcome.without_model(job.name, Status.FAILED, error=DIED)
        if outcome.output is not None:
            is_partial = outcome.status == Status.INTERRUPTED
            outcome.output = partial_of(job.output) if is_partial else job.output
        outcome.reused &= self.plan.task.resume
        return outcome


def _begun(dask_worker: Any) -> list[Any]:
    tasks = dask_worker.state.tasks.values()
    return [task.key for task in tasks if task.state in ("executing", "memory", "error")]


def _absolute(source: Source) -> Source:
    """Workers have their own working folders."""
    return replace(source, path=str(Path(source.path).absolute()))


class _Work(Stop):
    """One job on a worker, which learns from the scheduler whether to stop."""

    def __init__(self, job: Job, task: Task, threads: int | None, channel: str) -> None:
        super().__init__()
        self.job, self.task, self.threads, self.channel = job, task, threads, channel
        self._next_call = 0.0

    def __call__(self) -> Outcome:
        from distributed import get_worker

        worker, task = get_worker(), self.task
        folder = Path(self.job.output).parent
        for path in (*(Path(source.path) for source in self.job.sources), folder):
            if not path.exists():
                error = (
                    f"the worker {worker.address} can't see {path}; check the name, and that it "
                    "is on storage that all workers share"
                )
                return Outcome.without_model(self.job.name, Status.FAILED, error=error)
        share = (worker.memory_manager.memory_limit or 0) // worker.state.nthreads
        memory = min(filter(None, [task.settings.resources.max_memory, share]), default=None)
        task = task.with_resources(Resources(memory))
        use_threads(self.threads or 1)
        self._on_worker = worker.state.tasks[worker.get_current_task()]
        self._report(Progress("starting"))
        return run_job(self.job, task, self, self._report)

    def _report(self, progress: Progress) -> None:
        from distributed import Event, get_worker

        if time.monotonic() >= self._next_call:
            get_worker().log_event(self.channel, [self.job.name, *progress])
            is_orphan = self._on_worker.state == "cancelled"  # as when the command is killed
            self.requested = is_orphan or Event(self.channel).is_set()
            self._next_call = time.monotonic() + CALL_SECONDS
