"""A worker process.

A process pool breaks as a whole when one of its workers dies, and can't say what that worker held.
So each worker here is a pool of one: when the kernel kills it for memory, no other one notices.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

from sopd_cli.batch.stopping import Stop
from sopd_cli.errors import SopdError

# A forked worker starts with every module and array in place. Apple's libraries don't survive it.
FORKS = sys.platform == "linux"
CONTEXT = multiprocessing.get_context("fork" if FORKS else "spawn")
TICK = 0.1  # seconds between looks at the workers
DIED = (
    "its worker process was killed, most likely for memory; give the job more, "
    "lower --jobs, or state what it has with --max-memory"
)

_function: Callable[..., Any]  # in a worker process only


class Worker:
    """Calls one function, which is handed over once. Its copy of `stop` follows `ask_to_stop`."""

    def __init__(self, function: Callable[..., Any], stop: Stop) -> None:
        self._executor = ProcessPoolExecutor(1, CONTEXT, _start, (function, stop))
        self._pid = self._executor.submit(os.getpid)  # known once it listens for signals
        self.calls: deque[Future] = deque()  # oldest first; the owner takes those that are done

    def submit(self, *arguments: Any) -> None:
        self.calls.append(self._executor.submit(_call, *arguments))

    @property
    def unfinished(self) -> list[Future]:
        return [call for call in self.calls if not call.done()]

    def ask_to_stop(self) -> None:
        if self.unfinished and self._pid.done():
            with suppress(ProcessLookupError, BrokenProcessPool):
                os.kill(self._pid.result(), signal.SIGUSR1)

    def close(self) -> None:
        self._executor.shutdown()


def dismiss(workers: Sequence[Worker]) -> None:
    """End the workers, letting each call that still runs save its progress."""
    while unfinished := [call for worker in workers for call in worker.unfinished]:
        for worker in workers:
            worker.ask_to_stop()
        wait(unfinished, TICK)
    for worker in workers:
        worker.close()


def spread(function: Callable[[Any], Any], items: Iterable, count: int, stop: Stop) -> Iterator:
    """`map` on `count` forked workers, which read this process's arrays without copying them."""
    workers = [Worker(function, stop) for _ in range(count)]
    waiting = deque(items)
    ordered: deque[Worker] = deque()  # who holds each item whose value is still to be given
    try:
        while waiting or ordered:
            for worker in workers:
                if stop.requested:
                    worker.ask_to_stop()
                if waiting and not worker.unfinished:
                    worker.submit(waiting.popleft())
                    ordered.append(worker)
            if ordered[0].calls[0].done():
                yield ordered.popleft().calls.popleft().result()
            else:
                wait([call for item in workers for call in item.unfinished], TICK, FIRST_COMPLETED)
    except BrokenProcessPool:
        raise SopdError(DIED) from None
    finally:
        dismiss(workers)


def _start(function: Callable[..., Any], stop: Stop) -> None:
    global _function
    _function = function
    stop.listen()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process passes Ctrl-C on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()


def _call(*arguments: Any) -> Any:
    return _function(*arguments)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
