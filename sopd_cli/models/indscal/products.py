"""From dissimilarities to the scalar products that INDSCAL fits.

If the dissimilarities D are distances between points, then −½ J D² J holds the points' scalar
products about their mean, where J = I − 11ᵀ/n. Each subject's matrix is then scaled to unit norm,
so that one who uses larger numbers doesn't count for more.

A missing value takes its mirror's. A pair that is missing both ways is left to `gaps`. Unless there
are such pairs, all of this happens within one copy.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import Symmetry, format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.indscal import doubts
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.problem import labels_by_letter
from sopd_cli.models.square import find_layouts
from sopd_cli.tensors.asymmetry import SYMMETRIC
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries
from sopd_cli.tensors.triangles import copy_across, saved_sides

COPIES_WITH_GAPS = 5.5  # beside the input: with the mask, its inverses, new scales and a model


class Judgements:
    def __init__(self, data: Data, settings: IndscalSettings) -> None:
        check_entries(data.entries)
        self.settings, self.warnings, self.budget = settings, list(data.warnings), data.budget()
        self.budget.limit = settings.resources.max_memory
        self.site = replace(data.site, held=self.budget.held)
        self._require_copies(data.entries.shape, 1 + data.is_sparse)
        if data.has_uneven_sums:
            raise SopdError(
                "some pairs are listed more often than others, and their values would add up; "
                "average each subject's repeated trials"
            )

        def asymmetry(layout: Symmetry) -> float:
            return round(_asymmetry(_dense(data, layout.modes["i"], "K")), 6)

        layouts = find_layouts(settings.symmetry, Data(data.entries), "INDSCAL")
        layout = min(layouts, key=asymmetry) if layouts[1:] else layouts[0]
        by_letter = labels_by_letter(data, layout)
        names = (layout.shared[0], layout.shared[0], *layout.unshared)
        self.labels = {mode: by_letter[own] for mode, own in enumerate(names) if own in by_letter}
        # (objects, objects, subjects) squared dissimilarities or scalar products, in this unit
        self.values = _dense(data, layout.modes[names[0]], "C")
        if settings.symmetrize:
            copy_across(self.values, saved_sides(self.values))
        if not settings.scalar_products:  # before averaging hides them
            self.warnings += doubts.about_zeros(self.values)
        self.unit = _standardise(self.values, settings)
        if not settings.scalar_products:
            self.warnings += doubts.about_direction(self.values)
        self.lacks_pairs = not settings.scalar_products and bool(np.isnan(self.values.sum()))
        if self.lacks_pairs:
            self._check_gaps()
            self.warnings += doubts.about_islands(self.values)

    def products(self) -> Data:
        """The data to fit, where no dissimilarity is missing. It takes over the values."""
        values, settings = self.values, self.settings
        if not settings.scalar_products:
            values -= values.mean(axis=0)
            values -= values.mean(axis=1, keepdims=True)
        sizes = np.einsum("ijk,ijk->k", values, values)
        if np.isnan(sizes).any():
            sizes = sum(np.nansum(row**2, axis=0) for row in values)
        factor = 1.0 if settings.scalar_products else -0.5
        sizes = abs(factor) * np.sqrt(sizes) + (sizes == 0)
        if settings.unscaled:
            sizes[:] = 1 / self.unit
        values *= factor / sizes
        return Data(values, labels=self.labels, warnings=self.warnings, site=self.site)

    def _check_gaps(self) -> None:
        self._require_copies(self.values.shape, COPIES_WITH_GAPS)
        is_gap = np.isnan(self.values)
        is_unjudged = is_gap.sum(axis=1) == len(is_gap) - 1
        for axis, mode, kind in ((1, 0, "object"), (0, 2, "subject")):
            for place in np.flatnonzero(is_unjudged.all(axis=axis))[:1]:
                names = self.labels.get(mode)
                name = repr(names[place]) if names else f"{place + 1} (counting from 1)"
                raise SopdError(f"{kind} {name} has no dissimilarities; drop it")
        self.warnings.append(
            f"{np.count_nonzero(is_gap) // 2} dissimilarities are missing. The error and the "
            "variance explained are those of the others."
        )

    def _require_copies(self, shape: tuple[int, ...], copies: float) -> None:
        what = f"double centring {format_shape(shape)} entries"
        self.budget.require(int(8 * copies * np.prod(shape, dtype=float)), what)


def _dense(data: Data, objects: tuple[int, ...], order: Literal["C", "K"]) -> Array:
    """A copy in float64, with these two modes first and NaN for every kind of gap."""
    entries = data.entries if isinstance(data.entries, np.ndarray) else data.expanded()
    values = np.moveaxis(entries, objects, (0, 1)).astype(float, order)
    if data.observed is not None:
        values[~np.moveaxis(data.observed, objects, (0, 1))] = np.nan
    return np.atleast_3d(values)


def _standardise(values: Array, settings: IndscalSettings) -> float:
    """Check, scale, symmetrise and square in place. Returns the unit of what is left."""
    if settings.ignore_diagonal:
        np.einsum("iik->ik", values)[...] = np.nan
    highest, lowest = (end.reduce(values, axis=None, initial=0) for end in (np.fmax, np.fmin))
    peak = float(max(highest, -lowest)) or 1.0
    if np.isinf(peak):
        raise SopdError("an entry is infinite; replace it with a number, or with NaN for a gap")
    values /= peak
    if not settings.symmetrize and (asymmetry := _asymmetry(values)) > SYMMETRIC:
        raise SopdError(
            f"the matrices aren't symmetric (relative asymmetry {asymmetry:.2g}); add --symmetrize "
            "to average pairs or complete a triangle, or use sopd dedicom for directed relations"
        )
    for place in range(len(values)):
        row, column = values[place, place:], values[place:, place]
        row[...] = column[...] = (np.fmin(row, column) + np.fmax(row, column)) / 2
    if not settings.scalar_products:
        _check_dissimilarities(values)
        if not settings.squared:
            values, peak = np.square(values, out=values), peak * peak
    if settings.unscaled and not 1e-290 < peak < 1e290:
        raise SopdError("the scalar products exceed the range of float64; rescale the data")
    return peak


def _asymmetry(values: Array) -> float:
    """Of the first two modes, over the pairs that are known both ways."""
    differences = total = 0.0
    with np.errstate(invalid="ignore"):  # between infinite entries
        for row, column in zip(values, values.swapaxes(0, 1), strict=True):
            differences += _finite_squares(row - column)
            total += _finite_squares(row)
    return float(np.sqrt(differences / (4 * total + 1e-300)))


def _finite_squares(values: Array) -> float:
    squares = np.vdot(values, values)
    return float(squares if np.isfinite(squares) else np.square(values[np.isfinite(values)]).sum())


def _check_dissimilarities(values: Array) -> None:
    """The values are relative to the largest. A missing diagonal is set to zero."""
    diagonal = np.einsum("iik->ik", values)
    if np.fmin.reduce(values, axis=None) < -SYMMETRIC:
        *pair, subject = (int(index) + 1 for index in np.argwhere(values < -SYMMETRIC)[0])
        raise SopdError(
            f"subject {subject} has a negative dissimilarity, for objects {pair[0]} and {pair[1]} "
            "(counting from 1); mark gaps with NaN, or give --scalar-products for inner products "
            "or covariances"
        )
    if (diagonal > SYMMETRIC).any():
        raise SopdError(
            "an object's dissimilarity from itself isn't 0, so these may be similarities; "
            "subtract them from the top of the scale, or give --scalar-products for covariances, "
            "or --ignore-diagonal if they are dissimilarities"
        )
    diagonal[...] = 0
