"""What the observed entries say of one fit: its components' worth, and what its residual offers.

This is the evidence of `solvers.exchange`, for a tensor with gaps or a model with bounds.
"""

from itertools import count

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.models.drowning import SCARCE
from sopd_cli.objectives.base import component_sizes, rows_by_mode
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers import exchange, starts
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms, beyond_neighbours, overlaps, spanned
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.masks import PuncturedMask
from sopd_cli.tensors.spectral import leading_subspace

PROBE_STEPS = 3


class Scrutiny:
    def __init__(self, objective: IncompleteObjective, runner: Runner) -> None:
        self.objective, self.tensor, self.runner = objective, objective.tensor, runner
        self._probed: tuple[Fits, tuple[Factors, Array]] | None = None
        self._turns = count()

    def is_bounded(self, fit: Fits) -> Array:
        return component_sizes(self.objective.symmetry, fit.factors)[0] < exchange.CANCELLING_SIZE

    def noise(self, fit: Fits) -> float:
        """What the best term would explain if the residual were noise."""
        return exchange.noise_share(self.tensor, self.objective.symmetry) * fit.error[0] ** 2

    def directions(self, fit: Fits, floor: float) -> Array:
        return spanned(self.objective, as_terms(self.objective, fit.factors), np.array([floor]))

    def worths(self, fit: Fits) -> Array:
        """With gaps, the parts of a split component can each seem indispensable."""
        objective, model = self.objective, as_terms(self.objective, fit.factors)
        energies, noise = objective.own_energies(*model)[0], self.noise(fit)
        if self.tensor.has_gaps:
            energies *= beyond_neighbours(objective, overlaps(objective, model.rows, model.rows))[0]
            directions = self.directions(fit, exchange.NOISE_MARGIN * noise)
            if exchange.are_too_few(objective, directions, len(energies))[0]:
                energies[energies.argmin()] = min(energies.min(), noise)
        return energies * self.is_bounded(fit)

    def remainders(self, fit: Fits) -> tuple[Factors, Array]:
        """The residual's terms, and what each explains."""
        if self._probed is None or self._probed[0] is not fit:
            random = self.runner.random("probe", next(self._turns))
            self._probed = fit, self.terms(fit.factors, random, PROBE_STEPS)
        return self._probed[1]

    def leaves_noise(self, fit: Fits) -> bool:
        return bool(self.remainders(fit)[1][0] <= exchange.NOISE_SPREAD * self.noise(fit))

    def terms(
        self, model: Factors, random: np.random.Generator, steps: int, count: int = exchange.PROBES
    ) -> tuple[Factors, Array]:
        """`remainders` of any model, by so many power steps of up to `count` probes."""
        # Under a mask that lists its gaps, the residual is never formed, so it has no unfolding.
        if self.tensor.coverage >= SCARCE or isinstance(self.objective.mask, PuncturedMask):
            probes = starts.random_start(self.objective.sizes, count, 1, random)
        else:
            probes = starts.svd_start(self.subspaces(2, less=self.model_rows(model)), 2, random)
        return self.objective.remainders(model, probes, steps)

    def subspaces(self, size: int, less: list[Array] | None = None) -> Factors:
        """Each letter's leading one, of the tensor less a model."""
        assert isinstance(self.tensor, IncompleteTensor)
        return {
            letter: leading_subspace(self.tensor, modes[0], size, less)[None]
            for letter, modes in self.objective.symmetry.modes.items()
        }

    def model_rows(self, model: Factors) -> list[Array]:
        """A model by mode, in the tensor's units."""
        first, *rest = rows_by_mode(self.objective.symmetry, model)
        return [first * self.objective.norms, *rest]
