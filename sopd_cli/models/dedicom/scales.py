"""The search for each slice's best scales, under a fixed factor and relations.

A slice's error is a quartic in its scales, with an optimum for most choices of their signs, or of
those that a bound holds at zero. All slices search side by side, and each keeps its own best. The
first starts are the algebraic guess, random ones, and the fitted slices that describe it best.
After that come the neighbours of its best: one sign flipped, or one scale switched on or off.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.models.dedicom.starts import scales_for
from sopd_cli.objectives.dedicom import SCALES, slice_cores
from sopd_cli.objectives.dedicom_scales import ScalesObjective, by_slice
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.slice_newton import SliceNewton

DRAWS, KINDRED, NEIGHBOURS = 6, 3, 12  # starts of each kind
MOST_FITTED = 2000  # slices among which the kindred are sought
ROUNDS, STEPS, SEARCH_TOL = 4, 20, 1e-5
NEWS = 1e-5  # of a slice's energy: a gain that calls for another round
HEAT_ENTRIES = 1 << 20  # of the cores that advance together


def best_scales(objective: ScalesObjective, runner: Runner, *known: Array) -> Array:
    """(1, rank, slices), close to an optimum. No slice ends above its `known` scales."""
    best = _best_of(objective, runner, _first_starts(objective, runner), *known)
    for turn in range(ROUNDS):
        before = objective.evaluate(best).explained
        starts = _neighbours(best, objective.is_bounded, runner.random("neighbours", turn))
        best = _best_of(objective, runner, starts, best)
        if not (objective.evaluate(best).explained - before > NEWS * objective.energies).any():
            break
    return best


def _best_of(objective: ScalesObjective, runner: Runner, starts: Array, *known: Array) -> Array:
    stopping = runner.stopping._replace(tol=SEARCH_TOL, target_error=None, stage_iterations=STEPS)
    width = max(HEAT_ENTRIES // objective.targets.size, 1)
    for first in range(0, len(starts), width):
        heat = runner.enter({SCALES: starts[first : first + width]})
        found = runner.run(SliceNewton(), objective, heat, stopping).factors[SCALES]
        found = np.concatenate([*known, found])
        chosen = np.nan_to_num(objective.evaluate(found).explained, nan=-np.inf).argmax(axis=0)
        known = (np.take_along_axis(found, chosen[None, None], axis=0),)
    return known[0]


def _first_starts(objective: ScalesObjective, runner: Runner) -> Array:
    guess = scales_for(objective.whole, objective.model)
    draws = runner.random("starts").standard_normal((DRAWS, guess.shape[1], 1))
    draws = np.abs(draws) if objective.is_bounded else draws
    starts = np.concatenate([guess, guess * draws, _kindred(objective)])
    return np.concatenate([_sized(objective, start[None]) for start in starts])  # to spare memory


def _kindred(objective: ScalesObjective) -> Array:
    """For each slice, the fitted scales whose core lies at the least angle to it."""
    fitted = objective.model[SCALES]
    fitted = fitted[..., :: 1 + fitted.shape[2] // MOST_FITTED]
    cores = slice_cores(objective.relations, fitted)
    cores /= np.sqrt(np.abs(by_slice(cores, objective.images(cores)))) + TINY
    targets, cores = (own.reshape(-1, own.shape[-1]) for own in (objective.targets, cores))
    parts = np.array_split(targets.T, 1 + targets.shape[1] * cores.shape[1] // HEAT_ENTRIES)
    nearest = range(min(KINDRED, cores.shape[1]))
    places = np.concatenate([np.argpartition(-part @ cores, nearest)[:, nearest] for part in parts])
    return fitted[0][:, places].transpose(2, 0, 1)


def _neighbours(best: Array, is_bounded: bool, random: np.random.Generator) -> Array:
    rank = best.shape[1]
    is_changed = (random.permutation(rank)[:NEIGHBOURS, None] == np.arange(rank))[..., None]
    changed = np.where(best > 0, 0, best.max(axis=1, keepdims=True)) if is_bounded else -best
    return np.where(is_changed, changed, best)


def _sized(objective: ScalesObjective, scales: Array) -> Array:
    """The multiples that explain most, since the error is quadratic in the square of a multiple."""
    at = objective.evaluate(scales)
    overlaps = by_slice(at.cores, objective.targets)
    squares = np.abs(overlaps) / (np.abs(2 * overlaps - at.explained) + TINY)
    return scales * np.sqrt(squares)[:, None]
