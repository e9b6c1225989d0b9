"""From dissimilarities to the scalar products that INDSCAL fits.

If the dissimilarities D are distances between points, then −½ J D² J holds the points' scalar
products about their mean, where J = I − 11ᵀ/n. Each subject's matrix is then scaled to unit norm,
so that one who uses larger numbers doesn't count for more.

Double centring needs every pair. A missing one takes its mirror's value, or else the distance that
the model gives it, so fit and centring then alternate until those distances settle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.machine import require_memory
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.problem import labels_by_letter
from sopd_cli.models.result import Result
from sopd_cli.models.square import find_layout
from sopd_cli.status import Status
from sopd_cli.tensors.asymmetry import SYMMETRIC
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries

COPIES = 4  # of the data, while it is converted
ROUNDS = 500
SETTLED = 1e-9  # the relative change of the estimated squared distances in a round


@dataclass
class Judgements:
    """(objects, objects, subjects) squared dissimilarities or scalar products; NaN is a gap."""

    values: Array
    unit: float  # the user's values are this times these
    labels: dict[int, list[str]]
    warnings: list[str]
    settings: IndscalSettings

    def fit(self, fit_products: Callable[[Data, Result | None], Result]) -> Result:
        """`fit_products` gets the scalar products, and its own last result if there is one."""
        gaps = np.isnan(self.values)
        if self.settings.scalar_products or not gaps.any():
            return fit_products(self._products(self.values)[0], None)
        squares = np.where(gaps, np.nanmean(self.values, axis=(0, 1)), self.values)
        result: Any = None
        for _ in range(ROUNDS):
            data, sizes = self._products(squares)
            result = fit_products(data, result)
            guesses = np.maximum(_squared_distances(result.to_tensor() * sizes)[gaps], 0)
            change = np.linalg.norm(guesses - squares[gaps]) / np.linalg.norm(squares)
            if not change > SETTLED or result.status == Status.INTERRUPTED:
                break
            squares[gaps] = guesses
        else:
            result.status = Status.MAX_ITERATIONS.value
            result.warnings.append("The missing dissimilarities didn't settle; lower --rank.")
        result.warnings.append(
            f"{gaps.sum() // 2} dissimilarities are missing. The model's distances stand in for "
            "them, which flatters the error and the variance explained."
        )
        return result

    def _products(self, values: Array) -> tuple[Data, Array]:
        """The data to fit, and by what each subject's products were divided."""
        if not self.settings.scalar_products:
            values = values - values.mean(axis=0)
            values -= values.mean(axis=1, keepdims=True)
            values /= -2
        counted = np.nan_to_num(values) if self.settings.scalar_products else values
        if self.settings.scalar_products and self.settings.ignore_diagonal:
            np.einsum("iik->ik", counted)[...] = 0
        sizes = np.sqrt(np.einsum("ijk,ijk->k", counted, counted))
        sizes += sizes == 0
        if self.settings.unscaled:
            sizes[:] = 1 / self.unit
        scaled = np.divide(values, sizes, out=None if self.settings.scalar_products else values)
        return Data(scaled, labels=self.labels, warnings=self.warnings), sizes


def read_judgements(data: Data, settings: IndscalSettings) -> Judgements:
    check_entries(data.entries)
    values = _dense(data, settings.resources.max_memory)
    layout = find_layout(
        settings.symmetry, values.shape, "INDSCAL", lambda *pair: _asymmetry(values, *pair)
    )
    by_letter = labels_by_letter(data, layout)
    names = (layout.shared[0], layout.shared[0], *layout.unshared)
    labels = {mode: by_letter[name] for mode, name in enumerate(names) if name in by_letter}
    values = np.atleast_3d(np.moveaxis(values, layout.modes[names[0]], (0, 1)))
    diagonal = np.einsum("iik->ik", values)
    if settings.ignore_diagonal:
        diagonal[...] = np.nan
    if np.isinf(values).any():
        raise SopdError("an entry is infinite; replace it with a number, or with NaN for a gap")
    gaps = np.isnan(values)
    values[gaps] = values.swapaxes(0, 1)[gaps]
    highest, lowest = (end.reduce(values, axis=None, initial=0) for end in (np.fmax, np.fmin))
    peak = float(max(highest, -lowest)) or 1.0
    values /= peak
    if (asymmetry := _asymmetry(values, 0, 1)) > SYMMETRIC and not settings.symmetrize:
        raise SopdError(
            f"the matrices aren't symmetric (relative asymmetry {asymmetry:.2g}); add --symmetrize "
            "to average each pair, or use sopd dedicom for directed relations"
        )
    values = np.add(values, values.swapaxes(0, 1), order="C")
    values /= 2
    if not settings.scalar_products:
        _check_dissimilarities(values)
        if not settings.squared:
            values, peak = np.square(values, out=values), peak * peak
    if settings.unscaled and not 1e-290 < peak < 1e290:
        raise SopdError("the scalar products exceed the range of float64; rescale the data")
    return Judgements(values, peak, labels, list(data.warnings), settings)


def _dense(data: Data, max_memory: int | None) -> Array:
    """A copy in float64, with NaN for every kind of gap."""
    entries = data.entries
    what = f"double centring {format_shape(entries.shape)} entries"
    require_memory(8 * COPIES * int(np.prod(entries.shape, dtype=float)), what, max_memory)
    values = entries.astype(float) if isinstance(entries, np.ndarray) else data.expanded()
    if data.observed is not None:
        if data.observed.shape != values.shape:
            raise SopdError(
                "the mask and the data differ in shape; give a mask of the data's shape"
            )
        values[~data.observed] = np.nan
    return values


def _asymmetry(values: Array, first: int, second: int) -> float:
    """Over the pairs that are known both ways."""
    rows = np.moveaxis(values, (first, second), (0, 1))
    differences = total = 0.0
    with np.errstate(invalid="ignore"):  # between infinite entries
        for row, column in zip(rows, rows.swapaxes(0, 1), strict=True):
            differences += _finite_squares(row - column)
            total += _finite_squares(row)
    return float(np.sqrt(differences / (4 * total + 1e-300)))


def _finite_squares(values: Array) -> float:
    squares = np.vdot(values, values)
    return float(squares if np.isfinite(squares) else np.square(values[np.isfinite(values)]).sum())


def _check_dissimilarities(values: Array) -> None:
    """The values are relative to the largest. A missing diagonal is set to zero."""
    diagonal = np.einsum("iik->ik", values)
    if (values < -SYMMETRIC).any():
        *pair, subject = (int(index) + 1 for index in np.argwhere(values < -SYMMETRIC)[0])
        raise SopdError(
            f"subject {subject} has a negative dissimilarity, for objects {pair[0]} and {pair[1]} "
            "(counting from 1); mark gaps with NaN, or give --scalar-products for inner products "
            "or covariances"
        )
    if (diagonal > SYMMETRIC).any():
        raise SopdError(
            "an object's dissimilarity from itself isn't 0, so these may be similarities; convert "
            "them, give --scalar-products, or give --ignore-diagonal"
        )
    diagonal[...] = 0
    is_unjudged = np.isnan(values).sum(axis=1) == len(values) - 1
    for axis, kind in ((1, "object"), (0, "subject")):
        if len(values) > 1 and (missing := np.flatnonzero(is_unjudged.all(axis=axis))).size:
            raise SopdError(
                f"{kind} {missing[0] + 1} (counting from 1) has no dissimilarities; drop it"
            )


def _squared_distances(products: Array) -> Array:
    lengths = np.einsum("iik->ik", products)
    return lengths[:, None] + lengths - 2 * products
