"""The Tucker problem for a tensor with gaps, where the core is an unknown like the factors.

The preconditioner is that of the complete problem, scaled by how much of each slice is observed.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import multilinear
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.tucker import CORE
from sopd_cli.objectives.tucker_form import Bases, Pulls, TuckerForm
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import symmetrize

DAMPING = 1e-10  # of the trace, for rows that the core doesn't use


class IncompleteTucker(TuckerForm):
    def __init__(self, tensor: Tensor, symmetry: Symmetry, ranks: dict[str, int]) -> None:
        """The tensor needn't have the symmetry, since the core keeps it."""
        self.symmetry, sizes = symmetry, symmetry.sizes(tensor.shape)
        shapes: dict = {letter: (rank, sizes[letter]) for letter, rank in ranks.items()}
        super().__init__(tensor, shapes | {CORE: tuple(ranks[letter] for letter in symmetry.spec)})
        self.coverages = {letter: self.coverage(modes) for letter, modes in symmetry.modes.items()}

    def form(self, unknowns: Factors) -> tuple[Array, Bases]:
        return unknowns[CORE], [unknowns[letter] for letter in self.symmetry.spec]

    def slopes(self, unknowns: Factors, pulls: Pulls) -> Factors:
        return self._by_letter(pulls.bases) | {CORE: symmetrize(pulls.core, self.symmetry)}

    def normals(self, unknowns: Factors, by_mode: dict[int, Array]) -> Factors:
        return self._by_letter(by_mode)

    def preconditioner(self, evaluation: Evaluation) -> Operator:
        unknowns = self.factors(evaluation)
        inverses = {letter: _inverse(normal) for letter, normal in evaluation.normals.items()}
        duals = {letter: _inverse(unknowns[letter] @ unknowns[letter].mT) for letter in inverses}

        def apply(vector: Array) -> Array:
            parts = self.blocks.unpack(vector)
            for letter, share in self.coverages.items():
                parts[letter] = inverses[letter] @ parts[letter] / share
            core = multilinear(parts[CORE], [duals[letter] for letter in self.symmetry.spec])
            return self.blocks.pack(parts | {CORE: core / self.tensor.coverage})

        return apply

    def _by_letter(self, by_mode: dict[int, Array]) -> Factors:
        return {
            letter: np.sum([by_mode[mode] for mode in modes], axis=0)
            for letter, modes in self.symmetry.modes.items()
        }


def _inverse(normal: Array) -> Array:
    return batched.inv(batched.ridged(normal, DAMPING, floor=1e-100))
