"""The array type, and the layout of factors.

Below `models/`, a factor has the shape (fits, rank, size): one row per component, under a leading
axis of independent fits. The rows of all fits then form one matrix without a copy, so a single
product with the tensor serves them all.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sopd_cli.algebra.namespaces import vecdot

type Array = NDArray[Any]
type Shape = tuple[int, ...]
type Factors = dict[str, Array]  # by letter

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # guards a division whose numerator vanishes with its denominator
ERROR_DIGITS = 1e-11  # the relative rounding error allowed in a reported error
# Entries this close to the largest count as tied, so that rounding doesn't decide a sign.
TIE = 1 - 1e-6


def is_all(conditions: Array) -> bool:
    """`conditions.all()` in a tenth of the time, which shows in the loops over tiny tensors."""
    return 0 not in conditions.tobytes()


def is_any(conditions: Array) -> bool:
    return 1 in conditions.tobytes()


def by_member(*arrays: Array) -> Iterator[tuple]:
    """Each fit's part of these arrays, as Python's numbers and lists.

    Beside a factorisation per fit, arithmetic on those costs nothing, and for a few fits it is
    several times quicker than NumPy's.
    """
    return zip(*map(np.ndarray.tolist, arrays), strict=True)


@lru_cache(maxsize=64, typed=True)
def repeated(value: float, count: int) -> Array:
    """`numpy.full`, but read-only and made once."""
    array = np.full(count, value)
    array.flags.writeable = False
    return array


def row_norms(rows: Array) -> Array:
    return np.sqrt(np.vecdot(rows, rows))


def unit_rows(rows: Array) -> Array:
    """Rows scaled to unit length. A zero row stays zero."""
    return rows / np.maximum(row_norms(rows), np.finfo(rows.dtype).tiny)[..., None]


def leading_signs(rows: Array) -> Array:
    """The sign of each row's entry of largest magnitude."""
    magnitudes = np.abs(rows)
    firsts = np.arange(0, rows.size, rows.shape[-1]).reshape(rows.shape[:-1])
    peaks = magnitudes.take(firsts + magnitudes.argmax(-1))
    leading = (magnitudes >= TIE * peaks[..., None]).argmax(-1)
    return np.copysign(1.0, rows.take(firsts + leading))


def are_repeats(cosines: Array, limit: float) -> Array:
    """From the cosines among some terms, which of them are that close to an earlier one."""
    return np.logical_or.reduce(np.tril(np.abs(cosines), -1) > limit, axis=-1)


def inner(left: Array, right: Array) -> Array:
    """One inner product per fit."""
    if len(left) == len(right) == 1 and isinstance(left, np.ndarray):
        row = left.ravel()
        return row[None].dot(row if right is left else right.ravel())  # a far lighter call
    flat = left.reshape(len(left), -1)
    return vecdot(flat, flat if right is left else right.reshape(len(right), -1))


def choose(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`numpy.where` with one condition per fit."""
    return np.where(condition.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)
