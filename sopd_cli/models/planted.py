"""Planted CP models, for trials."""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, inner, row_norms, unit_rows
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS, rows_by_mode
from sopd_cli.tensors.dense import symmetrize

WEIGHT_KINDS = ("normal", "positive", "signed")


def draw_model(
    sizes: dict[str, int],
    rank: int,
    count: int,
    collinearity: float,
    weights: str,
    spread: float,
    random: np.random.Generator,
) -> Factors:
    """Factors and weights for `count` tensors.

    `normal` keeps the lengths of Gaussian columns, as the paper does. The other kinds have unit
    columns, and `signed` makes every second weight negative.
    """
    factors = {
        letter: _draw_factor(count, rank, size, collinearity, random)
        for letter, size in sizes.items()
    }
    if weights != "normal":
        factors = {letter: unit_rows(rows) for letter, rows in factors.items()}
    scales = np.geomspace(1, 1 / spread, rank)
    if weights == "signed":
        scales[1::2] *= -1
    return factors | {WEIGHTS: np.tile(scales[:, None], (count, 1, 1))}


def _draw_factor(
    count: int, rank: int, size: int, cosine: float, random: np.random.Generator
) -> Array:
    """Gaussian rows, turned so that each pair has the cosine: exactly, where there is room."""
    rows = random.standard_normal((count, rank, size))
    if not cosine:
        return rows
    if rank <= size:
        orthonormal = np.linalg.qr(rows.mT)[0].mT
        directions = np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)) @ orthonormal
    else:
        common = unit_rows(random.standard_normal((count, 1, size)))
        own = unit_rows(rows - (rows @ common.mT) * common)
        directions = unit_rows(np.sqrt(cosine) * common + np.sqrt(1 - cosine) * own)
    return directions * row_norms(rows)[..., None]


def plant(
    symmetry: Symmetry, model: Factors, noise: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """The models' tensors plus symmetric Gaussian noise of that relative norm, and its norms."""
    stack = expand(rows_by_mode(symmetry, model))
    noise_norms = noise * np.sqrt(inner(stack, stack))
    if noise:
        draws = symmetrize(random.standard_normal(stack.shape), symmetry)
        draws *= (noise_norms / np.sqrt(inner(draws, draws))).reshape(-1, *[1] * symmetry.order)
        stack += draws
    return stack, noise_norms
