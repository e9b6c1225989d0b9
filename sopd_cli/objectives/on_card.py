"""The complete objective with its Gram matrices on the card too, where the rank is large.

At rank 1500 their products and inverses take longer on the CPUs than the passes take on the card.
The same objective then runs on the card's arrays, and only points and gradients cross the bus. A
singular matrix there gives values that aren't finite, which the loop retires as it does any other.
"""

from functools import cached_property
from typing import Any

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.tensors.base import Memo
from sopd_cli.tensors.device import DeviceTensor, moved

LEAST_RANK = 150  # below this, launching the small products costs more than doing them here


class CardObjective(CompleteObjective):
    tensor: DeviceTensor

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        if point.shape[1] < LEAST_RANK:
            return super()._evaluate(point, factors, memo, slope)
        card = self.tensor.card
        return moved(card.get, self._there.evaluate(card.put(point), slope=slope))

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        if evaluation.point.shape[1] < LEAST_RANK:
            return super().preconditioner(evaluation, damping)
        return self._operator(self._there.preconditioner, evaluation, damping)

    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        if evaluation.point.shape[1] < LEAST_RANK:
            return super().gauss_newton(evaluation)
        return self._operator(self._there.gauss_newton, evaluation)

    def _operator(self, make: Any, *arguments: Any) -> Operator:
        card = self.tensor.card
        operator = make(*moved(card.put, arguments))
        return lambda vector: card.get(operator(card.put(vector)))

    @cached_property
    def _there(self) -> CompleteObjective:
        there = CompleteObjective(self.tensor.native, self.symmetry, self.ridge, linear=self.linear)
        there.norms, there.lost = moved(self.tensor.card.put, (self.norms, self.lost))
        return there
