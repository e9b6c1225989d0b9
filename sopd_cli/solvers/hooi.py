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
turn has no letters before it, and leaves only what its power step missed.

Nor is a pass spent on the last turn, the lead letter's, where a target is met or it can't gain. If
that letter was the best one before the sweep, it gains only from the residual that the others'
moves bring into view. The change of the core shows how much that is per entry, and r among n
dimensions can take up r(n − r) entries' worth. The same holds for the letters before a move.
This needs a residual weaker than every direction of the model, and a Y much wider than its rank.
Where it is square, as for a matrix or at rank 1, the core shows nothing of the residual.

A sweep that starts with no factors at all is the sequentially truncated HOSVD. From Gaussian
factors with a few spare rows it is a randomised range finder, and a second sweep is its power step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors, inner, is_all, repeated
from sopd_cli.algebra.multilinear import (
    Directions,
    fibres,
    improved_directions,
    mode_product,
    singular_directions,
    singular_rows,
)
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.complete import rounding
from sopd_cli.objectives.tucker import CORE, Subspaces, TuckerObjective
from sopd_cli.solvers.method import Method, State, first_state

# The share of that bound to expect. All of it takes a move and a residual of rank one, and aligned.
ALIGNMENT = 0.1
WIDE = 2  # times its rank: the columns of a Y with which the core samples the residual

type TuckerState = State[Subspaces]


class TuckerMethod(Method[Subspaces]):
    """Starts have orthonormal rows, as solutions do. Any core among them is the tensor's own."""

    def start(self, objective: TuckerObjective, factors: Factors) -> TuckerState:
        at = objective.evaluate(factors, factors.get(CORE))
        return first_state(at, self.first_memory(at))

    def first_memory(self, at: Subspaces) -> Any:
        return repeated(0.0, len(at.error))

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

    def __init__(
        self,
        tol: float = 0.0,
        target: float | None = None,
        *,
        is_exact: bool = True,
        is_settled: bool = False,
    ) -> None:
        """Unless `is_exact`, a long mode's singular vectors are approximated from the last ones.

        `is_settled` promises that the start's lead letter is the best one for its others.
        """
        self.tol, self.target, self.is_settled = tol, target, is_settled
        self.choose_rows = _exact_directions if is_exact else improved_directions

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        step = self._step_shared if objective.symmetry.shared else self._step_free
        return step(objective, state)

    def _step_shared(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, damping = state.at, state.memory
        turns = sweep(objective, old.factors, self.choose_rows, damping)
        new = objective.evaluate(turns.factors, turns.core)
        noise, decrease = rounding(old.error), old.error**2 - new.error**2
        promised = objective.share(turns.promised)
        reach = ALIGNMENT * objective.symmetry.order * old.error**2 * objective.squares
        most = np.where(damping > 0, np.inf, reach)  # a shortened step leaves gain of its own
        moved = [_moved(old.factors[name], own, most) for name, own in turns.found.items()]
        expected = objective.share(sum(moved[1:], moved[0])) * (1 + damping)
        new = prefer(decrease >= -noise, new, old)
        gain = _relative(expected, np.abs(promised) + noise, new)
        return State(new, gain, adapted_damping(damping, decrease, promised, noise))

    def _step_free(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, (first, *others, leader) = state.at, objective.turns
        turns = sweep(objective, old.factors, self.choose_rows, letters=(first, *others))
        if self.target is not None:
            new = objective.evaluate(turns.factors, turns.core)
            if is_all(new.error <= self.target):
                return state._replace(at=new)
        if len(old.error) == 1 and (self.is_settled or state.gain[0] < np.inf):
            expected = _gain_before_lead(objective, old, turns)
            if expected < self.tol:
                new = objective.evaluate(turns.factors, turns.core)
                return State(new, np.array([expected]), state.memory)
        found, residual = turns.found, old.error**2 * objective.squares
        within = residual
        if (held := objective.partial.held) is not None:
            within = np.minimum(inner(held, held) * (1 + 100 * EPSILON) - old.energy, residual)
        owed = sum([_moved(old.factors[name], found[name], ALIGNMENT * within) for name in others])
        turns = sweep(objective, turns.factors, self.choose_rows, letters=(leader,))
        new = objective.evaluate(turns.factors, turns.core)
        decrease = old.error**2 - new.error**2
        owed += _moved(old.factors[leader], turns.found[leader], ALIGNMENT * residual)
        _, energies, left_out = found[first]
        if left_out is not None:
            owed += _missed(left_out, energies[:, -1], decrease * objective.squares)
        gain = _relative(objective.share(owed), np.abs(decrease) + rounding(old.error), new)
        return State(new, gain, state.memory)


def _relative(expected: Array, last: Array, at: Subspaces) -> Array:
    """At most the last sweep's gain: among equal singular values a subspace may move for ever."""
    return np.minimum(expected, last) / (2 * at.error**2 + TINY)


def _gain_before_lead(objective: TuckerObjective, old: Subspaces, turns: Sweep) -> float:
    """What a single fit can still expect once all but the lead have moved, if that can be told."""
    assert turns.core is not None
    residual = old.error.item() ** 2 * objective.squares.item()
    for _, energies, _ in turns.found.values():
        if turns.core.size < WIDE * energies.size**2 or energies.item(-1) < residual:
            return np.inf
    owed = _stirred(objective, old, turns, residual / objective.tensor.size)
    _, energies, left_out = turns.found[objective.turns[0]]
    if left_out is not None:
        gained = inner(turns.core, turns.core).item() - old.energy.item()
        owed += _missed(left_out.item(), energies.item(-1), gained)
    return owed / (2 * residual + TINY)


def _stirred(objective: TuckerObjective, old: Subspaces, turns: Sweep, per_entry: float) -> float:
    """The energy that letters can gain again, after all but the lead have moved a single fit.

    The residual may avoid the lead's subspace, so half of its mean `per_entry` counts at least.
    """
    *moved, leader = objective.turns
    core: Any = turns.core
    ranks, sizes = objective.ranks, objective.sizes
    freedom, moves, reach = ranks[leader] * (sizes[leader] - ranks[leader]), 0.0, 0.0
    for letter in moved:
        turn = old.factors[letter] @ turns.factors[letter].mT
        core = mode_product(core, turn, objective.kept[letter])
        move = max(1 - inner(turn, turn).item() / ranks[letter], EPSILON)
        moves, reach = moves + move, reach + move * freedom
        freedom += ranks[letter] * (sizes[letter] - ranks[letter])
    change = old.core - core
    return reach * max(inner(change, change).item() / change.size / moves, per_entry / 2)


def _moved(before: Array, after: Directions, most: Array) -> Array:
    """The new rows' energy outside the old subspace, where no row counts for more than `most`."""
    outside = after.rows - (after.rows @ before.mT) @ before
    return np.vecdot(np.minimum(after.energies, most[:, None]), np.vecdot(outside, outside))


def _missed(left_out: Any, weakest: Any, gained: Any) -> Any:
    """The energy that the first turn's power step left, in a sweep that `gained` so much."""
    # A power step's energies lack half of what it gained, which is most of the sweep's gain.
    rest = abs(left_out - gained / 2)
    return ALIGNMENT * (rest / (rest + weakest + TINY)) ** 2 * abs(gained)


def adapted_damping(damping: Array, decrease: Array, promised: Array, noise: Array) -> Array:
    """σ for the next sweep. It stays put once the decrease is lost in rounding."""
    raised = np.where(decrease < promised / 4 - noise, 2 * damping + 0.5, damping)
    return np.where(decrease > promised * 3 / 4 + noise, damping / 2, raised)


def sweep(
    objective: TuckerObjective,
    factors: Factors,
    choose_rows: Callable[[Array, Array], Directions] = improved_directions,
    damping: Array | None = None,
    letters: Sequence[str] = (),
) -> Sweep:
    """Give each letter in turn the rows that `choose_rows` finds from its Y and its old rows."""
    symmetry, factors, found, promised = objective.symmetry, dict(factors), {}, repeated(0.0, 1)
    for letter in letters or objective.turns:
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


def exact_rows(letter: str, matrices: Array, count: int) -> Array:
    return singular_rows(matrices, count)


def truncate(
    stack: Array,
    symmetry: Symmetry,
    ranks: dict[str, int],
    choose: Callable[[str, Array, int], Array] = exact_rows,
    known: Factors | None = None,
) -> Factors:
    """The sequentially truncated HOSVD of tensors in memory.

    `choose` finds a letter's rows from its unfolding and its rank, unless they are `known`.
    """
    model = dict(known or {})
    layout = list(range(symmetry.order))  # a product moves its mode to the front, to spare a copy
    for letter, rank in ranks.items():
        for mode in symmetry.modes[letter][::-1]:
            place, (fits, *sizes) = layout.index(mode), stack.shape
            matrices = fibres(stack, place)
            if letter not in model:
                model[letter] = choose(letter, matrices, rank)
            del sizes[place]
            stack = (model[letter] @ matrices).reshape(fits, -1, *sizes)
            layout.insert(0, layout.pop(place))
    axes = [layout.index(mode) + 1 for mode in range(symmetry.order)]
    return model | {CORE: np.ascontiguousarray(stack.transpose(0, *axes))}


def _exact_directions(matrices: Array, rows: Array) -> Directions:
    return singular_directions(matrices, rows.shape[1])
