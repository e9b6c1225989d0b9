"""Kruskal's condition, which is enough for a CP model to be unique, though not needed.

A factor's Kruskal rank k is the largest number such that any k of its columns are independent. A
model of rank R and order N is unique up to order and scale if the k of all modes add up to at least
2R + N − 1 (Kruskal, 1977; Sidiropoulos and Bro, 2000).

Independent columns give k = R at once. Otherwise finding k is NP-hard, so subsets of columns are
tried only while they are few. Beyond that, Gershgorin's discs give a bound: k unit columns are
independent if every column's k − 1 largest cosines add up to less than 1.

Noise makes any columns independent. If it adds at most E to their Gram matrix G, those that are
independent beyond it are the subsets on which G − E is positive definite.
"""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array

DEPENDENT = 1e-6  # a singular value of unit columns that a fit's own inaccuracy can explain
SEARCH_WORK = 5_000_000  # subsets times the cube of their size, for one size
QUICK_SEARCH_WORK = 5_000  # what a small fit can spare


class KruskalRank(NamedTuple):
    value: int
    is_exact: bool  # otherwise it is a lower bound


def kruskal_rank(rows: Array, search_work: int = SEARCH_WORK) -> KruskalRank:
    """Of (rank, size) rows that have unit length or are zero."""
    return gram_rank(rows @ rows.T, search_work)


def gram_rank(gram: Array, search_work: int) -> KruskalRank:
    """From their Gram matrix, which may have been lowered by the noise."""
    if gram.diagonal().min() < DEPENDENT**2:
        return KruskalRank(0, True)
    gram = gram / np.sqrt(gram.diagonal() * gram.diagonal()[:, None])
    high = int((np.linalg.eigvalsh(gram) > DEPENDENT**2).sum())
    if high == len(gram):
        return KruskalRank(high, True)
    low = _gershgorin_bound(gram)
    while low < high:
        # The answer is nearly always the upper bound, so that is tried first where affordable.
        size = next((k for k in (high, low + 1) if _work(len(gram), k) <= search_work), None)
        if size is None:
            break
        low, high = (size, high) if _all_independent(gram, size) else (low, size - 1)
    return KruskalRank(low, low == high)


def _gershgorin_bound(gram: Array) -> int:
    largest_first = -np.sort(-np.abs(gram - np.eye(len(gram))), axis=1)[:, :-1]
    return 1 + int((largest_first.cumsum(axis=1).max(axis=0) < 1 - DEPENDENT**2).sum())


def _work(rank: int, size: int) -> int:
    return comb(rank, size) * max(size, 6) ** 3  # below 6, a call costs more than its arithmetic


def _all_independent(gram: Array, size: int) -> bool:
    subsets = np.array(list(combinations(range(len(gram)), size)))
    blocks = gram[subsets[:, :, None], subsets[:, None, :]]
    return bool(np.linalg.eigvalsh(blocks)[:, 0].min() > DEPENDENT**2)
