"""LAPACK over a leading axis, where a singular or non-finite member fails alone.

NumPy raises for a whole stack when one member fails. These versions fill that member's outputs
with NaN instead, which the loop then retires as a failed fit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.algebra.namespaces import namespace

SLOW_QR = 20_000  # rows, above which Householder's QR of a few columns no longer works in the cache
WELL_CONDITIONED = 1e-7  # a ratio of energies, at which a Gram matrix leaves half the digits


def _failing_alone(routine: Callable[..., Any]) -> Callable[..., Any]:
    def apply(matrices: Array, *operands: Array) -> Any:
        if not isinstance(matrices, np.ndarray):  # a card's batched routines suit tiny ones only
            members = [routine(*arrays) for arrays in zip(matrices, *operands, strict=True)]
            return _each_output(lambda *outputs: np.stack(outputs), *members)
        try:
            return routine(matrices, *operands)
        except np.linalg.LinAlgError:
            pass
        if len(matrices) == 1:
            harmless = np.broadcast_to(np.eye(*matrices.shape[-2:]), matrices.shape)
            return _each_output(lambda output: output * np.nan, routine(harmless, *operands))
        halves = (slice(len(matrices) // 2), slice(len(matrices) // 2, None))
        parts = [apply(*(array[half] for array in (matrices, *operands))) for half in halves]
        return _each_output(lambda *outputs: np.concatenate(outputs), *parts)

    return apply


def _each_output(function: Callable[..., Array], *results: Any) -> Any:
    if isinstance(results[0], tuple):
        return tuple(map(function, *results, strict=True))
    return function(*results)


inv = _failing_alone(np.linalg.inv)
solve = _failing_alone(np.linalg.solve)
eig = _failing_alone(np.linalg.eig)
eigvals = _failing_alone(np.linalg.eigvals)
eigh = _failing_alone(np.linalg.eigh)
qr = _failing_alone(np.linalg.qr)
svd = _failing_alone(lambda matrices: np.linalg.svd(matrices, False))  # without full matrices


def ridged(normals: Array, share: float, floor: float = TINY) -> Array:
    """Semidefinite matrices made definite, by adding this share of the trace to the diagonal."""
    shifts = share * np.trace(normals, 0, 1, 2)[:, None, None] + floor
    return normals + shifts * np.eye(normals.shape[1])


def leading_rows(matrices: Array, count: int) -> tuple[Array, Array]:
    """The leading left singular vectors as rows, and all squared singular values, descending.

    They come from the Gram matrix of the shorter side, so directions weaker than 1e-8 of the
    strongest are arbitrary, though still orthonormal.
    """
    height, width = matrices.shape[-2:]
    if height <= width:
        energies, vectors = eigh(matrices @ matrices.mT)
        return vectors.mT[:, ::-1][:, :count].copy(), energies[:, ::-1]
    right, energies = leading_rows(matrices.mT, count)
    kept = energies[:, : right.shape[1]]
    if height > SLOW_QR and (kept[:, -1] > WELL_CONDITIONED * kept[:, 0]).all():
        rows = (right / np.sqrt(kept)[..., None]) @ matrices.mT
        # They are nearly orthonormal, and one Newton step makes them so to rounding.
        return (1.5 * namespace(rows).eye(rows.shape[1]) - rows @ rows.mT / 2) @ rows, energies
    return qr(matrices @ right.mT)[0].mT.copy(), energies


def dominant_rows(matrices: Array, count: int) -> Array:
    """Nearly `leading_rows`, and much cheaper for a few rows of a large matrix.

    One power iteration from a Gaussian sketch finds the subspace, within which they are exact.
    """
    if min(matrices.shape[-2:]) <= max(3 * count, 80):
        return leading_rows(matrices, count)[0]
    sketch = np.random.default_rng(0).standard_normal((matrices.shape[-1], count + 8))
    basis = qr(matrices @ namespace(matrices).asarray(sketch))[0]
    basis = qr(matrices @ (matrices.mT @ basis))[0]
    return leading_rows(basis.mT @ matrices, count)[0] @ basis.mT
