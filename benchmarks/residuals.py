"""The error of a CP model, computed with no code of sopd's or a peer's."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

BLOCK_ENTRIES = 1 << 22
CANCELLATION = 1e-9  # a squared error this far below the terms that gave it has few true digits


def _unfolded(tensor: np.ndarray, factors: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The tensor as its most nearly square matrix, and the model as left @ right.T."""

    def khatri_rao(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, None] * second).reshape(-1, first.shape[1])

    heights = np.cumprod(tensor.shape[:-1])
    split = 1 + int(np.argmin(heights + tensor.size / heights))
    left, right = reduce(khatri_rao, factors[:split]), reduce(khatri_rao, factors[split:])
    return tensor.reshape(len(left), -1), left, right


def cp_error(tensor: np.ndarray, factors: Sequence[np.ndarray], weights: object = 1.0) -> float:
    """‖T − model‖ / ‖T‖ from the residual itself, with one factor per mode."""
    matrix, left, right = _unfolded(tensor, [factors[0] * weights, *factors[1:]])
    step = max(BLOCK_ENTRIES // len(right), 1)
    norms = [
        np.linalg.norm(matrix[row : row + step] - left[row : row + step] @ right.T)
        for row in range(0, len(left), step)
    ]
    return float(np.linalg.norm(norms) / np.linalg.norm(matrix))


def observed_error(
    tensor: np.ndarray, factors: Sequence[np.ndarray], weights: object = 1.0
) -> float:
    """The same over the entries that aren't NaN."""
    matrix, left, right = _unfolded(tensor, [factors[0] * weights, *factors[1:]])
    observed = ~np.isnan(matrix)
    residual = (matrix - left @ right.T)[observed]
    return float(np.linalg.norm(residual) / np.linalg.norm(matrix[observed]))


def result_error(tensor: np.ndarray, result) -> float:
    """The error of the arrays in one of sopd's results."""
    error = observed_error if np.isnan(tensor.sum()) else cp_error
    return error(tensor, [result.factors[letter] for letter in result.symmetry], result.weights)


def best_weighted_error(tensor: np.ndarray, norm: float, factors: Sequence[np.ndarray]) -> float:
    """The error of these factors under their best weights, in one pass where that is accurate."""
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    matrix, left, right = _unfolded(tensor, factors)
    overlaps = np.vecdot(left, matrix @ right, axis=0) / norm
    weights = np.linalg.solve(np.prod([f.T @ f for f in factors], axis=0), overlaps)
    squared = 1 - overlaps @ weights
    if squared > CANCELLATION * (1 + weights @ weights):
        return float(np.sqrt(squared))
    return cp_error(tensor, factors, weights * norm)
