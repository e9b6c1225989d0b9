"""Time to reach a target error, for sopd and its peers in one run.

Our time is the mean of whole calls with default settings, whose result must reach the target. A
second time is that of whole calls that are given the target, and so may stop there as a peer does.

A peer enters once per variant (start, line search). A run is stopped at the first iteration that
reaches the target, and the clock stands still while we look. A variant's time is its total over
five seeds divided by its successes, under whichever stopping tolerance makes that least: the
recorded errors tell where each tolerance would have ended each run. A library that never gets
there yields a lower bound, the longest that one of its variants tried.

No ratio counts above 100, and only the fastest peer counts. So a run is cut off at 100 times our
time or at the best peer's time so far. A variant that is past that mark, and has had half a
second, is left there, but never before a second seed has had a short try.

A shared machine's speed drifts from second to second. So where the fastest peer is quick, it and
sopd are timed again in turns, and the round with the median ratio counts.
"""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Row, Suite, format_seconds, timed

SEEDS = 5
MAX_ITERATIONS = 1000
MAX_SECONDS = 120.0
MAX_RATIO = 100.0
TOLERANCES = (0.0, *(10.0**-digits for digits in range(2, 13)))
REPEAT_SECONDS = 0.5  # runs are repeated for at least this long
# A long run whose error changes by less than this fraction in so many iterations has stalled, and
# leaves its time to the next seed.
STALL, STALL_WINDOW = 1e-7, 10
SECOND_CHANCE = 0.25  # of the cut-off, beyond set-up, for a second seed where the first used it all
ROUNDS, ROUND_SECONDS = 7, 0.1  # in turns, against a peer that takes less than this
CLOSE = 1.5  # times the fastest variant, up to which others join those rounds
WARM_UP_SECONDS = 0.02
SETTLE_SECONDS = 0.05  # idle BLAS threads spin for a while, and would slow the next contestant


class Finished(BaseException):
    """Leaves a peer's loop. It is no `Exception`, so that the peer can't catch it."""


class Trial:
    """The clock and the record of one run of a peer."""

    def __init__(self, target: float, limit: float) -> None:
        self.target, self.limit = target, limit
        self.history: list[tuple[float, float]] = []  # seconds and relative error
        self.began = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def discount(self, seconds: float) -> None:
        self.began += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Work that isn't charged to the peer."""
        before = self.elapsed()
        yield
        self.discount(self.elapsed() - before)

    def check(self, relative_error: Callable[[], float]) -> None:
        """Record an iteration's error, free of charge. Ends a run with no more to show."""
        seconds = self.elapsed()
        earlier = self.history[-STALL_WINDOW][1] if len(self.history) >= STALL_WINDOW else math.inf
        with self.paused():
            error = relative_error()
            self.history.append((seconds, error))
        stalled = seconds >= REPEAT_SECONDS and abs(earlier - error) < STALL * error
        if error <= self.target or seconds >= self.limit or stalled or not math.isfinite(error):
            raise Finished

    def outcome(self, tolerance: float) -> tuple[float, bool]:
        """The time and success of this run, had it stopped on a change below `tolerance`."""
        seconds, previous = 0.0, math.inf
        for seconds, error in self.history:
            if error <= self.target:
                return seconds, True
            if abs(previous - error) < tolerance:
                break
            previous = error
        return seconds, False


@dataclass(frozen=True)
class Peer:
    """One way to run a library. `run(trial, seed)` calls `trial.check` after each iteration."""

    library: str
    variant: str
    run: Callable[[Trial, int], object]
    seeded: bool = True  # false where every seed would repeat the same run

    @property
    def name(self) -> str:
        return f"{self.library}, {self.variant}"


@dataclass(frozen=True)
class Race:
    """One problem. `error` recomputes the relative error of what `ours` returns."""

    target: float
    ours: Callable[..., Any]
    error: Callable[[Any], float]
    peers: Callable[[], Sequence[Peer]]  # the likeliest winners first, which cuts the rest short
    aims: bool = False  # whether to time `ours(target_error=target)` too
    seeded: bool = False  # whether ours gets the peers' five seeds, in place of the default


class Timing(NamedTuple):
    seconds: float
    lower_bound: bool


def score(trials: Sequence[Trial]) -> Timing:
    """Total time per success at the best tolerance, or without a success the time spent."""
    per_success = []
    for tolerance in TOLERANCES:
        seconds, successes = np.sum([trial.outcome(tolerance) for trial in trials], axis=0)
        if successes:
            per_success.append(float(seconds / successes))
    if per_success:
        return Timing(min(per_success), False)
    return Timing(sum(trial.outcome(0.0)[0] for trial in trials), True)


def run_trial(peer: Peer, seed: int, target: float, limit: float) -> Trial:
    with warnings.catch_warnings(action="ignore"):
        trial = Trial(target, limit)
        with suppress(Finished):
            try:
                peer.run(trial, seed)
            except np.linalg.LinAlgError:  # a singular system ends this start, as a failure
                trial.check(lambda: math.inf)
    return trial


def time_peer(peer: Peer, target: float, cutoff: float) -> Timing:
    time.sleep(SETTLE_SECONDS)
    if cutoff < REPEAT_SECONDS:  # so short a run would show cold caches, which ours is spared
        run_trial(peer, 0, target, min(cutoff, WARM_UP_SECONDS))
    trials: list[Trial] = []
    spent, limit = 0.0, cutoff
    for seed in range(SEEDS):
        trials.append(run_trial(peer, seed, target, min(limit, MAX_SECONDS - spent)))
        spent += trials[-1].outcome(0.0)[0]
        timing = score(trials)
        if peer.seeded:
            beaten = timing.seconds >= cutoff and spent >= REPEAT_SECONDS
            setup = next((seconds for seconds, _ in trials[-1].history), 0.0)
            enough = beaten and seed > 0
            limit = min(setup + cutoff * SECOND_CHANCE, cutoff) if beaten else cutoff
        else:
            enough = timing.lower_bound or spent >= REPEAT_SECONDS
        if enough or spent >= MAX_SECONDS:
            break
    return timing


def time_peers(peers: Sequence[Peer], target: float, our_seconds: float) -> Row:
    """The fastest library's time, with every variant's beside it."""
    cutoff = MAX_RATIO * our_seconds
    timings: dict[Peer, Timing] = {}
    for peer in peers:
        timings[peer] = time_peer(peer, target, cutoff)
        if not timings[peer].lower_bound:
            cutoff = min(cutoff, timings[peer].seconds)

    def best_variant(library: str) -> Peer:
        variants = [peer for peer in peers if peer.library == library]
        arrived = [peer for peer in variants if not timings[peer].lower_bound]
        return min(arrived, key=timings.get) if arrived else max(variants, key=timings.get)

    fastest = min(map(best_variant, {peer.library for peer in peers}), key=timings.get)
    return {
        "peer": fastest.name,
        "peer_seconds": timings[fastest].seconds,
        "lower_bound": timings[fastest].lower_bound,
        "variants": {peer.name: timings[peer] for peer in peers},
    }


def mean_seconds(call: Callable[[], Any], span: float) -> tuple[float, Any]:
    time.sleep(SETTLE_SECONDS)
    first, result = timed(call)  # also loads whatever the call imports
    usual = timed(call)[0] if first < REPEAT_SECONDS else first
    repeats = min(max(round(span / usual), 1), 1000)
    return statistics.mean(timed(call)[0] for _ in range(repeats)), result


def time_ours(race: Race, span: float = REPEAT_SECONDS) -> Row:
    calls = [partial(race.ours, seed=seed) for seed in range(SEEDS)] if race.seeded else [race.ours]
    times, results = zip(*(mean_seconds(call, span) for call in calls), strict=True)
    error = max(map(race.error, results))
    row = {"target": race.target, "error": error, "seconds": statistics.mean(times)}
    if race.aims:
        seconds, result = mean_seconds(partial(race.ours, target_error=race.target), span)
        row |= {"aimed": seconds, "error": max(row["error"], race.error(result))}
    return row


def run_race(race: Race) -> Row:
    peers = race.peers()
    row = _round(race, peers, REPEAT_SECONDS)
    if row["lower_bound"] or row["peer_seconds"] > ROUND_SECONDS:
        return row
    close = {
        name
        for name, timing in row["variants"].items()
        if not timing.lower_bound and timing.seconds < CLOSE * row["peer_seconds"]
    }
    peers = [peer for peer in peers if peer.name in close]
    rounds = [_round(race, peers, ROUND_SECONDS) for _ in range(ROUNDS)]
    rounds.sort(key=lambda own: own["peer_seconds"] / own["seconds"])
    return rounds[ROUNDS // 2] | {"variants": row["variants"]}


def _round(race: Race, peers: Sequence[Peer], span: float) -> Row:
    ours = time_ours(race, span)
    return ours | time_peers(peers, race.target, ours["seconds"])


def present(row: Row) -> Row:
    cells = {"case": row["case"], "target": f"{row['target']:.5g}"}
    cells["sopd"] = format_seconds(row["seconds"])
    if "peer" in row:
        mark = "≥ " if row["lower_bound"] else ""
        ratio = row["peer_seconds"] / row["seconds"]
        cells["fastest peer"] = row["peer"]
        cells["its time"] = mark + format_seconds(row["peer_seconds"])
        cells["ratio"] = f"{mark}{_ratio(ratio)}"
        if "aimed" in row:
            cells["given the target"] = f"{mark}{_ratio(row['peer_seconds'] / row['aimed'])}"
    if not _arrived(row):
        cells["ratio"] = f"missed: {row['error']:.7g}"
    return cells


def summarise(rows: list[Row]) -> str:
    ratios, aimed = (
        [
            min(row["peer_seconds"] / row[clock], MAX_RATIO)
            for row in rows
            if "peer" in row and clock in row and _arrived(row)
        ]
        for clock in ("seconds", "aimed")
    )
    sentences = []
    if ratios:
        sentences.append(
            f"Geometric mean of {len(ratios)} ratios, each capped at {MAX_RATIO:.0f}: "
            f"**{statistics.geometric_mean(ratios):.1f}**. Lowest: {_ratio(min(ratios))}."
        )
    if aimed:
        mean = statistics.geometric_mean(aimed)
        sentences.append(f"Given the target: {mean:.1f}, and at lowest {_ratio(min(aimed))}.")
    if missed := sum(not _arrived(row) for row in rows):
        sentences.append(f"**sopd missed the target in {missed} of {len(rows)} cases.**")
    return " ".join(sentences)


def race_suite(cases: Mapping[str, Any], prepare: Callable[[Any], Race]) -> Suite:
    """A suite in which each case is a race to a target error."""
    return Suite(
        cases,
        measure=lambda case: run_race(prepare(case)),
        measure_ours=lambda case: time_ours(prepare(case)),
        present=present,
        summarise=summarise,
    )


def _ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 0.995 else 1 if ratio < 99.95 else 0}f}"


def _arrived(row: Row) -> bool:
    return row["error"] <= row["target"]
