"""Higher-order orthogonal iteration, and the HOSVD that starts it.

Given the other factors, an unshared letter's best subspace is that of the leading left singular
vectors of its Y, and HOOI takes the letters in turn. For a shared letter, Y itself moves with the
factor, so that step can overshoot and oscillate. There the present subspace, with projector P, is
favoured by taking the vectors of (1 + σP)·Y, which shortens the step by about 1 + σ. A sweep that
raises the error is undone, and σ grows whenever a sweep gains much less than it promised, so the
iteration is monotone.

No sweep is spent on confirming the last. A turn that moves a row by Δ lets
the letters before it gain again, but only from the residual: at most ‖Δ‖² times its energy, and for
a letter other than the lead, times the part of that which lies in the lead's subspace. The first
turn has no letters before it, and leaves only what its power step missed. So a start that is rough
in that letter alone needs a single sweep.

A sweep that starts with no factors at all is the sequentially truncated HOSVD. From Gaussian
factors with a few spare rows it is a randomised range finder, and a second sweep is its power step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors, inner
from sopd_cli.algebra.multilinear import (
    Directions,
    fibres,
    improved_directions,
    mode_product,
    singular_directions,
    singular_rows,
    sketched_rows,
)
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.tucker import CORE, Subspaces, TuckerObjective, rounding
from sopd_cli.solvers.method import Method, State, first_state

# The share of that bound to expect. All of it takes a move and a residual of rank one, and aligned.
ALIGNMENT = 0.1

TuckerState = State[Subspaces]


class TuckerMethod(Method[Subspaces]):
    """Starts have orthonormal rows, as solutions do. Any core among them is the tensor's own."""

    def start(self, objective: TuckerObjective, factors: Factors) -> TuckerState:
        at = objective.evaluate(factors, factors.get(CORE))
        return first_state(at, self.first_memory(at))

    def first_memory(self, at: Subspaces) -> Any:
        return np.zeros(len(at.error))

    def solution(self, objective: TuckerObjective, state: TuckerState) -> Factors:
        return state.at.factors | {CORE: state.at.core}


class Hosvd(TuckerMethod):
    """The start as it stands, which is final."""

    name = "hosvd"

    def start(self, objective: TuckerObjective, factors: Factors) -> TuckerState:
        state = super().start(objective, factors)
        return state._replace(gain=-state.gain)

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        return state


class Sweep(NamedTuple):
    factors: Factors
    core: Array | None  # where it came without a further pass
    found: dict[str, Directions]
    promised: Array  # with a shared letter, the rise in ‖C‖² to first order


class Hooi(TuckerMethod):
    name = "hooi"

    def __init__(self, *, is_exact: bool = True) -> None:
        """Unless `is_exact`, a long mode's singular vectors are approximated from the last ones."""
        self.choose_rows = _exact_directions if is_exact else improved_directions

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, damping = state.at, state.memory
        turns = sweep(objective, old.factors, self.choose_rows, damping)
        new = objective.evaluate(turns.factors, turns.core)
        noise, decrease = rounding(old.error), old.error**2 - new.error**2
        if objective.symmetry.shared:
            promised = objective.share(turns.promised)
            reach = ALIGNMENT * objective.symmetry.order * old.error**2 * objective.squares
            most = np.where(damping > 0, np.inf, reach)  # a shortened step leaves gain of its own
            moved = [_moved(old.factors[name], own, most) for name, own in turns.found.items()]
            expected = objective.share(sum(moved[1:], moved[0])) * (1 + damping)
            damping = adapted_damping(damping, decrease, promised, noise)
            new = prefer(decrease >= -noise, new, old)
        else:
            promised, expected = decrease, _next_gain(objective, old, turns.found, decrease)
        # Among equal singular values the subspace may keep moving, to no effect.
        gain = np.minimum(expected, np.abs(promised) + noise) / (2 * new.error**2 + TINY)
        return State(new, gain, damping)


def _moved(before: Array, after: Directions, most: Array | None = None) -> Array:
    """The new rows' energy outside the old subspace, where no row counts for more than `most`."""
    outside = after.rows - (after.rows @ before.mT) @ before
    weights = after.energies if most is None else np.minimum(after.energies, most[:, None])
    return np.vecdot(weights, np.vecdot(outside, outside))


def _next_gain(
    objective: TuckerObjective, old: Subspaces, found: dict[str, Directions], decrease: Array
) -> Array:
    """The decrease in the squared error to expect of another sweep, after this one's."""
    first, *others, leader = objective.turns
    within = residual = old.error**2 * objective.squares
    if others and (held := objective.partial.held) is not None:
        within = inner(held, held) * (1 + 100 * EPSILON) - inner(old.core, old.core)
        within = np.minimum(within, residual)
    gain = _moved(old.factors[leader], found[leader], ALIGNMENT * residual)
    for letter in others:
        gain += _moved(old.factors[letter], found[letter], ALIGNMENT * within)
    _, energies, left_out = found[first]
    if left_out is None:
        return objective.share(gain)
    # A power step's energies lack half of what it gained, which is most of the sweep's gain.
    rest = np.abs(left_out - decrease * objective.squares / 2)
    missed = (rest / (rest + energies[:, -1] + TINY)) ** 2
    return objective.share(gain) + ALIGNMENT * missed * decrease


def adapted_damping(damping: Array, decrease: Array, promised: Array, noise: Array) -> Array:
    """σ for the next sweep. It stays put once the decrease is lost in rounding."""
    raised = np.where(decrease < promised / 4 - noise, 2 * damping + 0.5, damping)
    return np.where(decrease > promised * 3 / 4 + noise, damping / 2, raised)


def sweep(
    objective: TuckerObjective,
    factors: Factors,
    choose_rows: Callable[[Array, Array], Directions] = improved_directions,
    damping: Array | None = None,
) -> Sweep:
    """Give each letter in turn the rows that `choose_rows` finds from its Y and its old rows."""
    symmetry, factors, found, promised = objective.symmetry, dict(factors), {}, np.zeros(1)
    for letter in objective.turns:
        mode, count, old = objective.kept[letter], symmetry.counts[letter], factors[letter]
        opened = objective.open_at(letter, factors)
        favoured = matrices = fibres(opened, mode)
        if count > 1 and damping is not None and damping.any():
            favoured = matrices + damping[:, None, None] * (old.mT @ (old @ matrices))
        found[letter] = choose_rows(favoured, old)
        factors[letter] = rows = found[letter].rows
        if symmetry.shared:
            before, after = old @ matrices, rows @ matrices
            found[letter] = Directions(rows, count * np.vecdot(after, after))
            promised = promised + count * (inner(after, after) - inner(before, before))
    core = mode_product(opened, rows, mode) if count == 1 else None
    return Sweep(factors, core, found, promised)


def truncate(
    stack: Array,
    symmetry: Symmetry,
    ranks: dict[str, int],
    choose_rows: Callable[[Array, int], Array] = singular_rows,
    rough: str = "",
) -> Factors:
    """The sequentially truncated HOSVD of tensors in memory, over these letters in turn.

    The letter `rough` is the first that a sweep will revisit, so a sketch is enough for it.
    """
    model: Factors = {}
    layout = list(range(symmetry.order))  # a product moves its mode to the front, to spare a copy
    for letter in ranks:
        for mode in symmetry.modes[letter][::-1]:
            place = layout.index(mode)
            matrices = fibres(stack, place)
            rest = stack.shape[1 : place + 1] + stack.shape[place + 2 :]
            if letter not in model:
                choose = sketched_rows if letter == rough else choose_rows
                model[letter] = choose(matrices, ranks[letter])
            stack = (model[letter] @ matrices).reshape(len(stack), -1, *rest)
            layout.insert(0, layout.pop(place))
    axes = [layout.index(mode) + 1 for mode in range(symmetry.order)]
    return model | {CORE: np.ascontiguousarray(stack.transpose(0, *axes))}


def _exact_directions(matrices: Array, rows: Array) -> Directions:
    return singular_directions(matrices, rows.shape[1])
