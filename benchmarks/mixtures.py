"""Planted mixtures of independent sources, and how far a separation is from undoing one."""

import numpy as np

# Kurtosis 3, −1.2, 6, −2 and 1.2.
MIXED = ("laplace", "uniform", "exponential", "binary", "logistic")


def draw_source(kind: str, length: int, random: np.random.Generator) -> np.ndarray:
    if kind == "binary":
        return random.choice([-1.0, 1.0], length)
    if kind == "student":
        return random.standard_t(5, length)
    return getattr(random, kind)(size=length)


def planted(mixing: np.ndarray, length: int, random: np.random.Generator, kinds=MIXED):
    """The recording and its standardised sources, with samples as rows. The kinds take turns."""
    count = mixing.shape[1]
    sources = np.array([draw_source(kinds[n % len(kinds)], length, random) for n in range(count)])
    sources -= sources.mean(axis=1, keepdims=True)
    sources /= sources.std(axis=1, keepdims=True)
    return sources.T @ mixing.T, sources.T


def spread_columns(channels: int, sources: int, random: np.random.Generator) -> np.ndarray:
    """Random unit columns, drawn again until no two have a cosine above 0.75."""
    while True:
        mixing = random.standard_normal((channels, sources))
        mixing /= np.linalg.norm(mixing, axis=0)
        if np.abs(mixing.T @ mixing - np.eye(sources)).max() < 0.75:
            return mixing


def amari_error(unmixing: np.ndarray, mixing: np.ndarray) -> float:
    """Zero where the product is a scaled permutation, and one at most."""
    product, count = np.abs(unmixing @ mixing), len(unmixing)
    spill = (product / product.max(axis=0)).sum() + (product.T / product.max(axis=1)).sum()
    return (spill - 2 * count) / (2 * count * (count - 1))


def best_cosines(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """For each true column, the size of its cosine with the nearest one found."""
    true, found = (columns / np.linalg.norm(columns, axis=0) for columns in (true, found))
    return np.abs(true.T @ found).max(axis=1)
