"""Signals and the time limit, turned into one request to stop."""

import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGALRM, signal.SIGHUP)
ECHO = 0.1  # seconds within which a wrapper such as `timeout` passes one Ctrl-C on again


class Abandoned(BaseException):
    """A signal arrived within `Stop.abruptly`. Like KeyboardInterrupt, no reader catches it."""


class Stop:
    """A flag that fits look at between iterations, so that they end with their best model."""

    def __init__(self) -> None:
        self.requested = False
        self.by_keyboard = False
        self._abrupt = False
        self._echoes_end = math.inf

    @contextmanager
    def listening(self, time_limit: float | None = None) -> Iterator[None]:
        previous = self.listen()
        signal.setitimer(signal.ITIMER_REAL, time_limit or 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            if not self.requested:  # otherwise a repeated TERM could replace the exit code
                for number, handler in previous.items():
                    signal.signal(number, handler)

    def listen(self) -> dict:
        """Handle the signals from now on, and return their previous handlers."""
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        return {
            number: signal.signal(number, self._receive)
            for number in SIGNALS
            if not (number == signal.SIGHUP and under_nohup)
        }

    @contextmanager
    def abruptly(self) -> Iterator[None]:
        """Raise `Abandoned` on a signal: for work that saves nothing and may wait for ever."""
        self._abrupt = True
        try:
            if self.requested:
                raise Abandoned
            yield
        finally:
            self._abrupt = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        # Schedulers repeat TERM as a matter of course, but a second Ctrl-C means "now".
        if number == signal.SIGINT:
            if time.monotonic() > self._echoes_end:
                if os.isatty(2):
                    os.write(2, b"\x1b[?25h\n")  # the live display hid the cursor
                os._exit(130)
            self.by_keyboard = True
            self._echoes_end = min(self._echoes_end, time.monotonic() + ECHO)
        self.requested = True
        if self._abrupt:
            self._abrupt = False
            raise Abandoned
