"""The one iteration loop. It advances many fits in lockstep and retires each as it finishes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, is_all, is_any
from sopd_cli.algebra.trees import join, take
from sopd_cli.solvers.method import Method, Stack
from sopd_cli.solvers.stopping import BRISK, RACE_WINDOW, RUNNING, Stopping, lost_race
from sopd_cli.status import Status

DIVERGENCE_PERIOD = 8  # iterations between checks
# By code. `RUNNING` indexes the last.
IS_UNFINISHED = np.isin([*Status], [Status.MAX_ITERATIONS, Status.DROPPED, Status.INTERRUPTED])


class Fits(NamedTuple):
    """Independent fits between stages."""

    factors: Factors
    ids: Array  # which start each descends from
    owners: Array  # which tensor of the stack each fits
    error: Array
    loss: Array
    status: Array  # codes of `Status`, or `RUNNING`
    iterations: Array  # over all stages so far

    @property
    def is_unfinished(self) -> Array:
        return IS_UNFINISHED[self.status]

    def best(self) -> Fits:
        """The fit of lowest loss for each tensor, in the order of the tensors."""
        if len(self.ids) == 1:
            return self
        order = np.lexsort((self.loss, self.owners))  # NaN sorts last
        return take(self, order[np.unique(self.owners[order], return_index=True)[1]])


def unfinished(fits: Fits) -> Fits:
    """Marked for a last stage: what ended on a core or in a race isn't yet at its optimum."""
    return fits._replace(status=np.full(len(fits.ids), RUNNING))


class Loop:
    """One stage's fits as they run. `state`, `running`, `retired` and `errors` are all of it."""

    def __init__(
        self, method: Method, objective: Stack, fits: Fits, stopping: Stopping, record: Array
    ) -> None:
        """`record` is each tensor's lowest loss from earlier stages, which a race must beat."""
        self.method, self.stopping, self.fits, self.record = method, stopping, fits, record.copy()
        self.objective = objective.select(fits.owners)
        self.state: Any = method.start(self.objective, fits.factors)
        self.running = np.arange(len(fits.ids))
        self.retired: list[tuple[Array, Fits]] = []
        self.errors: list[Array] = []  # by iteration, for every fit; a retired one keeps its last
        self.earlier_loss = self.state.loss.copy()
        self.longest = stopping.max_iterations
        if stopping.stage_iterations is not None:
            self.longest = min(self.longest, stopping.stage_iterations)
        least_left = stopping.max_iterations - max(fits.iterations.tolist())
        self.soonest_limit = min(self.longest, least_left)

    def __iter__(self) -> Iterator[int]:
        """Run to the end, yielding each iteration's number while some fits still run."""
        goal, least_gain = self.stopping.goal, self.stopping.least_gain
        while True:
            iteration, state = len(self.errors), self.state
            if iteration:
                state = self.state = self.method.step(self.objective, state)
            error = state.error
            self.errors.append((self.errors[-1] if self.retired else error).copy())
            if self.retired:
                self.errors[-1][self.running] = error
            if iteration >= BRISK:
                least_gain = max(least_gain, self.stopping.crawl or -1)
            is_uneventful = (
                iteration < self.soonest_limit
                and (iteration == 0 or iteration % RACE_WINDOW)
                and is_all(state.gain > least_gain)
                and is_all(error > goal)
            )
            if not is_uneventful:
                self._retire(self._verdict(iteration))
                if not len(self.running):
                    return
            yield iteration

    @property
    def lowest_error(self) -> float:
        errors = self.errors[-1]
        return (errors if len(errors) == 1 else np.fmin.reduce(errors)).item()

    def outcome(self) -> Fits:
        """Every fit as it stands now, in the order given."""
        parts = self.retired
        if len(self.running):
            codes = np.full(len(self.running), RUNNING)
            parts = [*parts, (self.running, self._as_fits(self.state, self.running, codes))]
        if len(parts) == 1:
            return parts[0][1]
        places, fits = join(*parts)
        return take(fits, np.argsort(places))

    def _verdict(self, iteration: int) -> Array:
        state = self.state
        codes = self.stopping.verdict(state)
        if iteration >= self.soonest_limit:
            done = self.fits.iterations[self.running] + iteration
            is_spent = (done >= self.stopping.max_iterations) | (iteration >= self.longest)
            codes[is_spent & (codes == RUNNING)] = Status.MAX_ITERATIONS.code
        if iteration >= BRISK and self.stopping.crawl:
            codes[(state.gain < self.stopping.crawl) & (codes == RUNNING)] = Status.DROPPED.code
        if iteration and iteration % DIVERGENCE_PERIOD == 0:
            diverging = self.method.diverging(self.objective, state)
            if diverging is not None:
                codes[diverging & (codes == RUNNING)] = Status.DEGENERATE.code
        if self.stopping.patience is not None and len(self.fits.ids) > 1:
            self._judge_race(codes, iteration, self.stopping.patience)
        return codes

    def _judge_race(self, codes: Array, iteration: int, patience: float) -> None:
        owners, loss = self.fits.owners[self.running], self.state.loss
        is_running = codes == RUNNING
        np.fmin.at(self.record, owners[~is_running], loss[~is_running])
        finisher = self.record[owners]
        lost = finisher <= self.stopping.goal
        if iteration and iteration % RACE_WINDOW == 0:
            leaders = self.record.copy()
            np.fmin.at(leaders, owners, loss)
            earlier = self.earlier_loss[self.running]
            lost |= lost_race(loss, earlier, leaders[owners], finisher, patience)
            self.earlier_loss[self.running] = loss
        codes[lost & is_running] = Status.DROPPED.code

    def _retire(self, codes: Array) -> None:
        done = codes != RUNNING
        if is_all(done):
            self.retired.append((self.running, self._as_fits(self.state, self.running, codes)))
            self.running = self.running[:0]
        elif is_any(done):
            places = self.running[done]
            finished = self._as_fits(take(self.state, done), places, codes[done])
            self.retired.append((places, finished))
            self.state, self.running = take(self.state, ~done), self.running[~done]
            self.objective = self.objective.select(np.flatnonzero(~done))

    def _as_fits(self, state: Any, places: Array, codes: Array) -> Fits:
        own = self.fits.ids, self.fits.owners, self.fits.iterations
        ids, owners, earlier = own if len(places) == len(self.fits.ids) else take(own, places)
        factors, iterations = self.method.solution(self.objective, state), len(self.errors) - 1
        return Fits(factors, ids, owners, state.error, state.loss, codes, earlier + iterations)
