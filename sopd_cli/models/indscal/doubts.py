"""Warnings for valid dissimilarities that are probably not what their owner meant."""

import numpy as np

from sopd_cli.algebra.arrays import Array

MOST_OBJECTS = 100  # whose spectrum is taken
CLEARLY_NEGATIVE = 0.25  # of the largest eigenvalue
LOPSIDED = 1.5


def about_zeros(values: Array) -> list[str]:
    """A pair that a list omits, or that a form left blank, arrives as 0."""
    diagonal = np.einsum("iik->ik", values)
    zeros = values.size - np.count_nonzero(values) - np.count_nonzero(diagonal == 0)
    if not zeros:
        return []
    return [
        f"{zeros} entries off the diagonal are 0, which says that two objects are identical. If "
        "they weren't judged, mark them with NaN, or give --unlisted missing for a list."
    ]


def about_islands(values: Array) -> list[str]:
    is_judged = ~np.isnan(values).all(axis=2)
    if is_judged.all(axis=1).any():  # one object links all, as is usual, which spares the import
        return []
    from scipy.sparse.csgraph import connected_components

    if (count := connected_components(is_judged, directed=False)[0]) == 1:
        return []
    return [
        f"The objects form {count} sets that nothing connects, so the sets' places in the space "
        "are arbitrary; have some pairs judged across them, or fit each set alone."
    ]


def about_direction(squares: Array) -> list[str]:
    """Distances give a few large positive eigenvalues, and similarities as few negative ones.

    A rating scale's offset shifts them all, so they are measured from their mean.
    """
    step = -(-len(squares) // MOST_OBJECTS)
    some = squares[::step, ::step]
    is_known = ~np.isnan(some)
    counts = is_known.sum(axis=2)
    if not counts.all():
        return []
    means = some.sum(axis=2, where=is_known) / counts
    means -= means.mean(axis=0)
    spectrum = np.linalg.eigvalsh(means.mean(axis=1, keepdims=True) - means)
    lowest, middle, highest = spectrum[0], spectrum.mean(), spectrum[-1]
    if -lowest <= CLEARLY_NEGATIVE * highest or middle - lowest <= LOPSIDED * (highest - middle):
        return []
    return [
        "These look like similarities, whose space would mean nothing. If a larger number means "
        "more alike, subtract each from the top of the scale."
    ]
