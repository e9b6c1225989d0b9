"""Passes on the workers of a Dask cluster.

The blocks are dealt out in one *share* per worker. A worker reads its blocks itself and keeps
those it has room for, so a pass sends it the tallies and gets back their sums. A share is an
ordinary Dask result: when its worker is lost, Dask makes it again on another, which reads those
blocks anew. Its blocks are left out whenever it is pickled, so the tensor itself never travels.
"""

import logging
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.machine import blas_threads, format_bytes, memory_limit
from sopd_cli.tensors.blocks import Block, BlockSource, Scratch, sweep
from sopd_cli.tensors.boxes import Box
from sopd_cli.tensors.tallies import ALL, Tally
from sopd_cli.version import VERSION

LOCAL = "local"
GONE = "the Dask scheduler is gone; restart it, and run the same command with --resume"
CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 30  # without any worker, before giving up
TICK = 0.2
WORKER_BYTES = 250_000_000  # with less, Dask pauses or kills a worker for its libraries alone
KEPT_SHARE = 0.55  # of a worker's memory; Dask starts to spill at 0.6


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client, self.sent = client, 0
        self._shares: dict[Any, list[tuple[list[Box], Any]]] = {}
        self._last_seen = time.monotonic()
        while not (workers := self.workers()):
            time.sleep(TICK)
        self.size = len(workers)
        for worker, found in client.run(version, "sopd", on_error="return").items():
            if found != VERSION:
                raise SopdError(f"the worker {worker} lacks sopd {VERSION}; install it there")

    def workers(self) -> dict[str, int]:
        """The threads of each worker. Call it while waiting: it raises once there is no hope."""
        try:
            workers = self.client.nthreads()
        except (OSError, RuntimeError, AttributeError) as error:  # the last once the client closes
            raise SopdError(GONE) from error
        if workers:
            self._last_seen = time.monotonic()
        elif time.monotonic() > self._last_seen + WORKERLESS_SECONDS:
            raise SopdError(
                f"the scheduler has had no worker for {WORKERLESS_SECONDS} s; start some"
            )
        return workers

    def details(self) -> dict[str, int]:
        return {"workers": self.size, "bytes_sent": self.sent}

    def sweep(
        self,
        source: BlockSource,
        boxes: list[Box],
        tallies: Sequence[Tally],
        progress: Callable[[Box | None], None],
    ) -> list[Array]:
        """`blocks.sweep`, with each share on its worker."""
        message = pickle.dumps((source, tallies))
        pending = [
            (own, self.client.submit(_sweep_share, share, message, pure=False))
            for own, share in self._shares_of(source, boxes)
        ]
        totals: list[Array] = []
        while pending:
            own, future = pending.pop(0)
            parts = self._result(future, source, progress)
            self.sent += len(message) + sum(part.nbytes for part in parts)
            for tally, total, part in zip(tallies, totals, parts, strict=False):
                tally.add(total, ALL, part)
            totals = totals or [part.copy() for part in parts]
            for box in own:
                progress(box)
        return totals

    def _shares_of(self, source: BlockSource, boxes: list[Box]) -> list[tuple[list[Box], Any]]:
        key = (id(source.array), repr(boxes[0]), len(boxes))
        if key not in self._shares:
            workers: list[Any] = sorted(self.workers())[: len(boxes)] or [None]
            ends = np.linspace(0, len(boxes), len(workers) + 1).astype(int)
            dealt = [boxes[start:stop] for start, stop in pairwise(ends)]
            self._shares[key] = [
                (own, self.client.submit(Share, pickle.dumps(own), pure=False, **_prefer(worker)))
                for worker, own in zip(workers, dealt, strict=True)
            ]
        return self._shares[key]

    def _result(self, future: Any, source: BlockSource, progress: Callable[[None], None]) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return _await(future)
            except TimeoutError:
                self.workers()
                progress(None)
            except SopdError:
                source.array.check()  # a file that has changed for everyone is no worker's fault
                raise
            except KilledWorker as error:
                raise SopdError(
                    "a pass killed several workers in turn, most likely for memory; give them more"
                ) from error
            except (CancelledError, OSError) as error:
                raise SopdError(GONE) from error


def _await(future: Any) -> Any:
    """The result, or `TimeoutError` after a tick. Fetching it may take as long as it needs."""
    from distributed import wait

    wait(future, TICK)
    return future.result()


def _prefer(worker: str | None) -> dict[str, Any]:
    return {} if worker is None else {"workers": [worker], "allow_other_workers": True}


class Share:
    """One worker's boxes, with the entries of those that it keeps."""

    def __init__(self, boxes: bytes) -> None:
        self.pickled = boxes
        self.boxes: list[Box] = pickle.loads(boxes)
        self.kept: dict[str, Array] = {}

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Share, (self.pickled,)


def _sweep_share(share: Share, message: bytes) -> list[Array]:
    from distributed import get_worker

    worker, (source, tallies) = get_worker(), pickle.loads(message)
    room = KEPT_SHARE * (worker.memory_manager.memory_limit or memory_limit())
    try:
        source.array.check()
    except SopdError as error:
        raise SopdError(
            f"the worker {worker.address} doesn't see the same file: {error}; put it on storage "
            "that all workers share, under one path"
        ) from None

    def fetch(source: BlockSource, box: Box, scratch: Scratch) -> Block:
        if repr(box) not in share.kept and worker.monitor.get_process_memory() < room:
            share.kept[repr(box)] = Block(source, box, Scratch()).entries
        return Block(source, box, scratch, share.kept.get(repr(box)))

    return sweep(source, share.boxes, tallies, worker.state.nthreads, fetch=fetch)


@contextmanager
def connect(
    scheduler: str, workers: int | None = None, threads: int = 1, memory: int | None = None
) -> Iterator[Cluster]:
    """The cluster at an address or in a scheduler file. The other arguments size a local one."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask; run: pip install 'dask[distributed]'") from None
    is_file = scheduler != LOCAL and (Path(scheduler).is_file() or ":" not in scheduler)
    if is_file and not Path(scheduler).is_file():
        raise UsageError(f"--scheduler {scheduler} is no file; give HOST:PORT, a file or local")
    with ExitStack() as stack:
        target: Any = scheduler
        if scheduler == LOCAL:
            target = stack.enter_context(_local(workers or blas_threads(), threads, memory))
        where = {"scheduler_file" if is_file else "address": target}
        try:
            client = _promptly(lambda: distributed.Client(**where, timeout=CONNECT_SECONDS))
        except Exception as error:
            raise SopdError(
                f"no Dask scheduler answers at {scheduler} ({str(error) or 'timed out'}); check "
                "that it runs, and that this machine has its address and any TLS settings"
            ) from error
        stack.enter_context(client)
        if scheduler == LOCAL:
            client.run(_leave_signals_to_parent)
        yield Cluster(client)


def _promptly(call: Callable[[], Any]) -> Any:
    """Dask waits for ever on a port that is open but silent."""
    outcome: Future = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome.result(1.2 * CONNECT_SECONDS)


def _local(workers: int, threads: int, memory: int | None) -> Any:
    from distributed import LocalCluster

    memory = memory or memory_limit()
    if not (workers := min(workers, int(memory // WORKER_BYTES))):
        raise UsageError(
            f"a Dask worker needs {format_bytes(WORKER_BYTES)} of memory; allow more, or drop "
            "--scheduler to stream on this machine"
        )
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        memory_limit=memory // workers,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


def _leave_signals_to_parent() -> None:
    """Ctrl-C and Slurm signal every process, but the workers must outlive the request to stop."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
