"""Higher-order orthogonal iteration, and the HOSVD that starts it.

Given the other factors, an unshared letter's best subspace is that of the leading left singular
vectors of its Y, and HOOI takes the letters in turn. For a shared letter, Y itself moves with the
factor, so that step can overshoot and oscillate. There the present subspace, with projector P, is
favoured by taking the vectors of (1 + σP)·Y, which shortens the step by about 1 + σ. A sweep that
raises the error is undone, and σ grows whenever a sweep gains much less than it promised, so the
iteration is monotone.

A sweep that starts with no factors at all is the sequentially truncated HOSVD. From Gaussian
factors with a few spare rows it is a randomised range finder, and a second sweep is its power step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner
from sopd_cli.algebra.multilinear import (
    improved_rows,
    mode_product,
    multilinear,
    on_modes,
    singular_rows,
)
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.tucker import CORE, Subspaces, TuckerObjective, rounding
from sopd_cli.solvers.method import Method, State, first_state

FASTEST_RATE = 0.01  # however fast the steps have shrunk, the next is expected to be this share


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
    moved: list[Array]  # by turn, the new core's energy that lay outside the old subspace
    promised: Array  # the rise in ‖C‖² to first order


class Hooi(TuckerMethod):
    name = "hooi"

    def __init__(self, *, is_exact: bool = True) -> None:
        """Unless `is_exact`, a long mode's singular vectors are approximated from the last ones."""
        self.choose_rows = _exact_rows if is_exact else improved_rows

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, damping = state.at, state.memory
        turns = sweep(objective, old.factors, self.choose_rows, damping)
        new = objective.evaluate(turns.factors, turns.core)
        promised, noise = objective.share(turns.promised), rounding(old.error)
        *others, lead = map(objective.share, turns.moved)
        expected = lead * np.clip(lead / (sum(others) + TINY), FASTEST_RATE, 1)
        if objective.symmetry.shared:
            decrease = old.error**2 - new.error**2
            expected = (lead + sum(others)) * (1 + damping)
            damping = adapted_damping(damping, decrease, promised, noise)
            new = prefer(decrease >= -noise, new, old)
        # Among equal singular values the subspace may keep moving, to no effect.
        gain = np.minimum(expected, np.abs(promised) + noise) / (2 * new.error**2 + TINY)
        return State(new, gain, damping)


def adapted_damping(damping: Array, decrease: Array, promised: Array, noise: Array) -> Array:
    """σ for the next sweep. It stays put once the decrease is lost in rounding."""
    raised = np.where(decrease < promised / 4 - noise, 2 * damping + 0.5, damping)
    return np.where(decrease > promised * 3 / 4 + noise, damping / 2, raised)


def sweep(
    objective: TuckerObjective,
    factors: Factors,
    choose_rows: Callable[[Array, Array], Array] = improved_rows,
    damping: Array | None = None,
) -> Sweep:
    """Give each letter in turn the rows that `choose_rows` finds from its Y and its old rows."""
    factors, moved, promised = dict(factors), [], np.zeros(1)
    for letter in objective.turns:
        mode, count = objective.kept[letter], objective.symmetry.counts[letter]
        old = factors[letter]
        opened = objective.open_at(letter, factors)
        matrices = unfold(opened, [mode])
        before = old @ matrices
        if count > 1 and damping is not None and damping.any():
            rows = choose_rows(matrices + damping[:, None, None] * (old.mT @ before), old)
        else:
            rows = choose_rows(matrices, old)
        after = rows @ matrices
        outside = rows - (rows @ old.mT) @ old
        moved.append(count * np.abs(inner(outside @ outside.mT, after @ after.mT)))
        promised = promised + count * (inner(after, after) - inner(before, before))
        factors[letter] = rows
    return Sweep(factors, mode_product(opened, rows, mode) if count == 1 else None, moved, promised)


def truncate(stack: Array, symmetry: Symmetry, ranks: dict[str, int]) -> Factors:
    """The sequentially truncated HOSVD of tensors in memory, with its core."""
    sizes, model = symmetry.sizes(stack.shape[1:]), {}
    for letter in sorted(sizes, key=sizes.__getitem__, reverse=True)[::-1]:  # short and late first
        model[letter] = singular_rows(unfold(stack, symmetry.modes[letter][-1:]), ranks[letter])
        stack = multilinear(stack, on_modes(model[letter], symmetry.modes[letter], symmetry.order))
    return model | {CORE: stack}


def _exact_rows(matrices: Array, rows: Array) -> Array:
    return singular_rows(matrices, rows.shape[1])
