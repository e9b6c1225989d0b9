"""Starts for one rank of a sweep: the model of the rank below, with a term of its residual added.

Each of the strongest terms makes one start, so near an optimum that a few steps reach it. Where
terms and components are nearly equal, the best model needn't contain the one below it. So their
worths are shaken at random, and each new choice of the worthiest makes a further start.

A large tensor is probed on a core while the new term is signal. The strongest of more terms than
the core has room for is sought on a wider one, and failing that on the whole. So is a term that
fits noise, which lies outside any core.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.ladder import BLURRED, ONLY, extended, largest_overlap
from sopd_cli.solvers.exchange import NOISE_SPREAD
from sopd_cli.solvers.probes import Terms, as_terms, own_energies, remainders

PROBES, POWER_STEPS = 24, 6
# Among many terms of nearly equal weight: so many rivals, or more than a core holds.
CROWD, WIDE_PROBES, WIDE_STEPS = 4, (48, 96), 8
HIDDEN = 0.1  # of the core's best term: a last direction that shows the core to be too small
# A term of noise gets a probe for each such share of the error that it can explain.
PROBE_WORTH, DEEP_PROBES, DEEP_STEPS = 4e-5, (10, 128), 16
SIGNAL = 4.0  # times the best term of noise, from which a term is signal
APART = 0.15  # the largest cosine between two components
TRIED, RIVAL = 3, 0.7  # the most terms to try, and their least weight beside the strongest
TIE, SHAKES = 2.0, 256  # the largest factor that shakes a worth, and how often all are shaken
# Among near equals, more are tried where passes are cheap: as often as one fits into this work.
MOST_EFFORT, EFFORT_WORK = 4, 2_000_000
REGROUPED = 9  # new choices per unit of effort


class Offspring(NamedTuple):
    track: Arena  # where they are to run
    starts: Factors
    signals: int  # how many terms of signal the residual holds
    is_noise: bool = False  # whether it plainly holds none, and was probed for terms of noise


def offspring(whole: Arena, tracks: Iterator[Arena], parent: Factors, error: float) -> Offspring:
    """`tracks` go from the smallest core to the whole tensor, and `error` is the parent's."""
    is_apart = largest_overlap(whole.objective, parent) < APART
    probes, steps, unseen = PROBES, POWER_STEPS, 0  # a term of signal that the probes may miss
    for track in tracks:
        model, terms = _probed(track, parent, probes, steps)
        if not (track.is_core and is_apart):
            break
        last = track.workspace.last_energy
        if last <= NOISE_SPREAD * whole.noise_share * error**2:
            break
        unseen, hidden = 1, last / (terms.weights[0, 0] ** 2 + TINY)
        if hidden <= HIDDEN:
            break
        probes = int(np.clip(PROBES * hidden / HIDDEN, probes, WIDE_PROBES[1]))
        steps = WIDE_STEPS
    least = SIGNAL * min(whole.noise_share, BLURRED) * error**2
    signals = int(np.count_nonzero(terms.weights**2 > least))
    if not signals and whole.noise_share <= BLURRED:
        return Offspring(whole, _into_noise(whole, parent), 0, is_noise=True)
    if not (signals and is_apart):
        return Offspring(track, _grown(model, terms, TRIED), signals and signals + unseen)
    if probes < WIDE_PROBES[0] and _rivals(terms) >= CROWD:
        model, terms = _probed(track, parent, WIDE_PROBES[0], WIDE_STEPS)
    starts = join(_grown(model, terms, TRIED), _regrouped(track, model, terms))
    return Offspring(track, starts, signals + unseen)


def _into_noise(whole: Arena, parent: Factors) -> Factors:
    probes = int(np.clip(whole.noise_share / PROBE_WORTH, *DEEP_PROBES))
    return _grown(*_probed(whole, parent, probes, DEEP_STEPS, splits=True), _effort(whole) * TRIED)


def _probed(
    track: Arena, parent: Factors, probes: int, steps: int, splits: bool = False
) -> tuple[Terms, Terms]:
    """The parent's terms on this track, and its residual's."""
    if track.is_core:
        parent = track.workspace.compression.lower(parent, ONLY)
    else:
        track.workspace.quicken()
    model, random = as_terms(track.objective, parent), track.runner.random("grow")
    probes = track.affordable(probes)
    return model, remainders(track.objective, model, random, probes, steps, splits)


def _effort(track: Arena) -> int:
    return int(np.clip(EFFORT_WORK // track.work, 1, MOST_EFFORT))


def _rivals(terms: Terms) -> int:
    """How many come near the strongest, which counts too."""
    return 1 + int(np.count_nonzero(terms.weights[0, 1:] > RIVAL * terms.weights[0, 0]))


def _grown(model: Terms, terms: Terms, most: int) -> Factors:
    count = min(_rivals(terms), most)
    return extended(take(model.rows, 0), take(terms.rows, np.s_[0, :count]))


def _regrouped(track: Arena, model: Terms, terms: Terms) -> Factors:
    """The likeliest choices among components and terms, other than those that `_grown` makes."""
    pool = {name: np.vstack([rows[0], terms.rows[name][0]]) for name, rows in model.rows.items()}
    worths, kept = terms.weights[0] ** 2, model.weights.size
    if kept:
        worths = np.append(own_energies(track.objective, model), worths)
    shaken = worths * track.runner.random("regroup").uniform(1, TIE, (SHAKES, len(worths)))
    choices = np.sort(np.argsort(-shaken)[:, : kept + 1])
    is_new = ((choices >= kept).sum(axis=1) > 1) | (choices[:, -1] >= kept + TRIED)
    counts = Counter(map(tuple, choices[is_new].tolist()))
    likeliest = counts.most_common(_effort(track) * REGROUPED)
    return take(pool, np.array([choice for choice, _ in likeliest], int).reshape(-1, kept + 1))
