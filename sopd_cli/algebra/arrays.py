"""The array type, and the layout of factors.

Below `models/`, a factor has the shape (fits, rank, size): one row per component, under a leading
axis of independent fits. The rows of all fits then form one matrix without a copy, so a single
product with the tensor serves them all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sopd_cli.algebra.namespaces import vecdot

type Array = NDArray[Any]
type Factors = dict[str, Array]  # by letter

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # guards a division whose numerator vanishes with its denominator
ERROR_DIGITS = 1e-11  # the relative rounding error allowed in a reported error
# Entries this close to the largest count as tied, so that rounding doesn't decide a sign.
TIE = 1 - 1e-6


def is_all(conditions: Array) -> bool:
    """`conditions.all()` in half the time, which shows in the loops over tiny tensors."""
    return np.count_nonzero(conditions) == conditions.size


def row_norms(rows: Array) -> Array:
    return np.sqrt(np.vecdot(rows, rows))


def unit_rows(rows: Array) -> Array:
    """Rows scaled to unit length. A zero row stays zero."""
    return rows / np.maximum(row_norms(rows), np.finfo(rows.dtype).tiny)[..., None]


def leading_signs(rows: Array) -> Array:
    """The sign of each row's entry of largest magnitude."""
    flat = rows.reshape(-1, rows.shape[-1])
    magnitudes, each = np.abs(flat), np.arange(len(flat))
    leading = (TIE * magnitudes[each, magnitudes.argmax(1)] <= magnitudes.T).argmax(0)
    return np.copysign(1.0, flat[each, leading]).reshape(rows.shape[:-1])


def are_repeats(cosines: Array, limit: float) -> Array:
    """From the cosines among some terms, which of them are that close to an earlier one."""
    return np.logical_or.reduce(np.tril(np.abs(cosines), -1) > limit, axis=-1)


def inner(left: Array, right: Array) -> Array:
    """One inner product per fit."""
    flat = left.reshape(len(left), -1)
    return vecdot(flat, flat if right is left else right.reshape(len(right), -1))


def choose(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`numpy.where` with one condition per fit."""
    return np.where(condition.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)
