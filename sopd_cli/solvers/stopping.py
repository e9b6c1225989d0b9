"""When a fit stops. Every tolerance is relative, since errors are."""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, is_all, is_any, repeated
from sopd_cli.solvers.method import State
from sopd_cli.status import Status

RUNNING = -1  # among the codes of `Status`
EXACT = 5e-11  # a relative error that rounding, amplified by conditioning, can explain
AGREEMENT = 1e-5  # losses this close, relatively, belong to the same optimum
BRISK = 8  # iterations within which an easy fit converges
RACE_WINDOW = 4  # iterations over which a racer's pace is measured


class Stopping(NamedTuple):
    tol: float
    target_error: float | None
    max_iterations: int  # of one start, over all its stages
    stage_iterations: int | None = None
    # In a race, a fit is dropped if it can't catch the leader in this many iterations at its pace.
    patience: float | None = None
    crawl: float = 0.0  # a gain at which a fit that isn't brisk is dropped, to be examined

    @property
    def goal(self) -> float:
        """The error at which there is nothing more to do."""
        if self.target_error is not None:
            return self.target_error
        return EXACT if self.tol else -1.0

    @property
    def least_gain(self) -> float:
        return self.tol or -1.0

    def verdict(self, state: State) -> Array:
        """The status code of each fit, or `RUNNING`."""
        settled = Status.CONVERGED if self.target_error is None else Status.STALLED
        codes = repeated(RUNNING, len(state.gain)).copy()
        codes[state.gain <= self.least_gain] = settled.code
        if is_any(has_arrived := state.error <= self.goal):
            codes[has_arrived] = Status.CONVERGED.code
        if not is_all(is_finite := state.loss < np.inf):
            codes[~is_finite] = Status.FAILED.code
        return codes


def lost_race(
    loss: Array, earlier: Array, leader: Array, finisher: Array, patience: float
) -> Array:
    """Which fits can't catch their tensor's `leader`, or merely repeat its best `finisher`."""
    pace = np.abs(earlier - loss) / RACE_WINDOW
    repeats = (loss >= finisher) & (loss <= finisher * (1 + AGREEMENT))
    return (loss - patience * pace > leader * (1 + AGREEMENT)) | repeats
