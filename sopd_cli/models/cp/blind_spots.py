"""Entries of a factor about which the observed entries say next to nothing.

Where the gaps of a slice cover nearly all of a component, as scatter covers the edge of a spectrum,
least squares divides noise by a design of almost zero. The spike can outweigh the rest of its
column and hardly change the error, since the part of the model that it adds lies in the gaps.

An entry of a unit column of length n has a variance of about 1/n. With that prior, and noise of
variance σ², the likeliest model has the ridge nσ²/wᵣ² on each component, where wᵣ² is its observed
energy. For n, the median size serves all modes. The ridge is far too little to move an entry which
the data determines.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, unit_rows
from sopd_cli.objectives.base import component_sizes
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.stopping import EXACT

STRENGTH = 3  # times that ridge, since a spectrum's edges are below its mean
NOTICEABLE = 1.15  # a rise in a component's observed share
WARNING = (
    "The gaps hide nearly all of a component in some slices, so its entries there are drawn toward "
    "zero; don't interpret them."
)


def leeway(objective: IncompleteObjective, fit: Fits) -> float:
    """A rise of the squared error that noise explains, which is also the ridge times wᵣ²."""
    variance = max(fit.error[0] ** 2 / objective.tensor.observed_count, EXACT**2)
    return STRENGTH * sorted(objective.tensor.shape)[objective.symmetry.order // 2] * variance


def damped(objective: IncompleteObjective, fit: Fits) -> tuple[IncompleteObjective, Factors] | None:
    """The objective with that ridge and a start, if that draws a component out of the gaps."""
    symmetry = objective.symmetry
    shares, floor = _observed_shares(objective, fit.factors), leeway(objective, fit)
    energies = component_sizes(symmetry, fit.factors) ** 2 * shares / objective.coverage
    ridged = objective.with_ridge(floor / (energies.T + floor))
    start = {letter: ridged.best_factor(letter, fit.factors, {}) for letter in symmetry.letters}
    is_hiding = _observed_shares(objective, start) > NOTICEABLE * shares + TINY
    return (ridged, fit.factors | start) if is_hiding.any() else None


def _observed_shares(objective: IncompleteObjective, factors: Factors) -> Array:
    """Of each component's energy."""
    symmetry, first = objective.symmetry, objective.symmetry.letters[0]
    squares = {letter: unit_rows(factors[letter]) ** 2 for letter in symmetry.letters}
    return np.sum(
        objective.mask.contract_but(first, symmetry, squares, {}) * squares[first], axis=2
    )
