"""Hierarchical alternating least squares, extrapolated, where every factor is non-negative.

In a factor's turn, with the normal matrix N and the target M, each component takes its best row for
the others,

    aᵣ ← max(0, aᵣ + (mᵣ − Nᵣ A) / Nᵣᵣ),

and such sweeps go on while they move much. That needs no system for each of the factor's indices,
which at a high rank costs L-BFGS many times its passes.

The next turns see the factor moved on by β times its last change, and clipped ("heuristic
extrapolation with restarts", arXiv:2001.04321). β grows slowly while the loss falls. Once that
rises, the extrapolation is dropped, and the β that failed becomes a limit, which relaxes slowly.
"""

from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import Array, Factors, inner, is_all
from sopd_cli.algebra.trees import prefer
from sopd_cli.solvers.als import letters_in_turn
from sopd_cli.solvers.cp_method import CpMethod, CpState, relative_change
from sopd_cli.solvers.method import State, first_state
from sopd_cli.tensors.base import Memo

SWEEPS = 8
SETTLED = 0.01  # of the first sweep's squared move
FIRST_REACH, GROWTH, RELAXATION, RETREAT = 0.5, 1.05, 1.01, 1.5
FADING = 4  # the most by which a gain falls in a step, since the loss also stands still as it turns


class Momentum(NamedTuple):
    found: Factors
    ahead: Factors  # extrapolated
    loss: Array  # of the last step, which needn't be the best
    reach: Array  # β
    limit: Array


class Hals(CpMethod):
    """The objective is a `NonnegativeObjective` with no gaps and no shared letter."""

    name = "hals"

    def start(self, objective: Any, factors: Factors) -> CpState:
        at = super().start(objective, factors).at
        model, ones = objective.factors(at), np.ones(len(at.loss))
        return first_state(at, Momentum(model, model, at.loss, FIRST_REACH * ones, ones))

    def step(self, objective: Any, state: CpState) -> CpState:
        old = state.memory
        memo: Memo = {}
        found, ahead = dict(old.found), dict(old.ahead)
        for letter in (*letters_in_turn(objective), objective.linear):
            normal, target = objective.equations(letter, ahead, memo)
            found[letter] = rows = _swept(normal, target, ahead[letter])
            change = old.reach[:, None, None] * (rows - old.found[letter])
            ahead[letter] = np.maximum(rows + change, 0)
        at = objective.measure(objective.pack(ahead), ahead | {letter: rows}, normal, target)
        fell = at.loss <= old.loss
        limit = np.where(fell, np.minimum(RELAXATION * old.limit, 1), old.reach)
        reach = np.where(fell, np.minimum(GROWTH * old.reach, limit), old.reach / RETREAT)
        gain = np.fmax(relative_change(old.loss, at.loss), np.minimum(state.gain, 1) / FADING)
        memory = Momentum(found, prefer(fell, ahead, found), at.loss, reach, limit)
        return State(prefer(at.loss <= state.loss, at, state.at), gain, memory)


def _swept(normal: Array, target: Array, start: Array) -> Array:
    """A component that another factor has zeroed keeps its row, so it can return."""
    diagonal = rowwise.diagonals(rowwise.regularised(normal))
    couplings, offsets = np.eye(len(normal[0])) - normal[..., 0] / diagonal, target / diagonal
    rows, row = start.copy(), np.empty_like(start[:, :1])
    by_component = (own.swapaxes(0, 1)[:, :, None] for own in (couplings, offsets, rows))
    turns, zeros, moves = [*zip(*by_component, strict=True)], np.zeros_like(row), []
    for _ in range(SWEEPS):
        move = rows.copy()
        for coupling, offset, own in turns:
            np.matmul(coupling, rows, out=row)
            row += offset
            np.maximum(row, zeros, out=own)
        move -= rows
        moves.append(inner(move, move))
        if is_all(moves[-1] <= SETTLED * moves[0]):
            break
    return rows
