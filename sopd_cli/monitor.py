"""The one channel between a running fit and whoever started it. The core never prints."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sopd_cli.models.result import Result


class Progress(NamedTuple):
    """Where a fit stands. `done` and `total` count `unit`s, where the amount of work is known."""

    stage: str
    iteration: int = 0
    relative_error: float | None = None
    done: int | None = None
    total: int | None = None
    unit: str = ""  # "bytes" or "tensors"


class Interrupted(Exception):
    """The monitor asked to stop. It leaves a fit only when there is no model to return yet."""


class Monitor:
    """Ignores everything; override what you need. A fit calls it once an iteration."""

    def report(self, progress: Progress) -> None:
        """Take note of progress."""

    def should_stop(self) -> bool:
        """Whether the fit should return its best model now, with status `interrupted`."""
        return False

    def map(self, function: Callable, pieces: Sequence) -> Iterator:
        """Run a fit's independent pieces, in order. They may run in copies of this process."""
        return map(function, pieces)

    def wants_checkpoint(self) -> bool:
        """Whether `save_checkpoint` is due."""
        return False

    def save_checkpoint(self, partial: "Result") -> None:  # noqa: UP037  (for inspect.signature)
        """Keep the best model so far. Passing it back as `resume` continues the fit."""
