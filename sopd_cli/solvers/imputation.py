"""A Tucker method for complete tensors, on a dense tensor with gaps (expectation-maximisation).

Each step fills the gaps with the model's values and takes one step of the method on that tensor.
Its error is at least the error on the observed entries, and equal to it before the step, so that
falls too. It falls slowly where gaps are many. Models are those of T / ‖T‖, and there is one fit at
a time.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner
from sopd_cli.objectives.tucker import CORE, Subspaces, TuckerObjective
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.solvers.hooi import TuckerMethod, TuckerState
from sopd_cli.solvers.method import Method, State, first_state
from sopd_cli.tensors.misfit import filled, misfit


class Imputing(Method[Subspaces]):
    def __init__(self, method: TuckerMethod) -> None:
        self.method, self.name = method, method.name

    def start(self, objective: IncompleteTucker, factors: Factors) -> TuckerState:
        bases = {letter: factors[letter] for letter in objective.symmetry.letters}
        at = _observed(objective, bases, factors[CORE])
        return first_state(at, self.method.first_memory(at))

    def step(self, objective: IncompleteTucker, state: TuckerState) -> TuckerState:
        old, symmetry = state.at, objective.symmetry
        model = old.factors | {CORE: old.core * objective.norm}
        tensor = filled(objective.tensor, *objective.form(model))
        ranks = {letter: rows.shape[1] for letter, rows in old.factors.items()}
        complete = TuckerObjective(tensor.symmetrized(symmetry), symmetry, ranks)
        stepped = self.method.step(complete, state._replace(at=complete.evaluate(old.factors)))
        new = _observed(objective, stepped.at.factors, stepped.at.core / objective.norm)
        gain = np.maximum(np.abs(old.error - new.error) / (new.error + TINY), stepped.gain)
        return State(new, gain, stepped.memory)

    def solution(self, objective: IncompleteTucker, state: TuckerState) -> Factors:
        return state.at.factors | {CORE: state.at.core}


def _observed(objective: IncompleteTucker, factors: Factors, core: Array) -> Subspaces:
    residual = misfit(objective.tensor, *objective.form(factors | {CORE: core * objective.norm}))
    return Subspaces(factors, core, inner(core, core), residual.norms / objective.norm)
