"""The figures that say how far a result can be trusted, from its stored arrays alone.

Scale each component to unit norm. Their Gram matrix Γ is then the entrywise product of the modes'
cosines, and holds nearly everything:

- an entry near −1 (with the weights' signs) is a pair of components that cancel;
- the root of its condition number is how much an error in the data can grow in the weights;
- wᵣ (Γw)ᵣ / wᵀΓw is a component's share of the model. Shares add up to 1, and where components
  cancel, some are negative.
"""

from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, TINY, Array, unit_rows
from sopd_cli.analysis.kruskal import SEARCH_WORK, kruskal_rank
from sopd_cli.analysis.residuals import EXACT_FIT, slice_errors
from sopd_cli.models.result import Result
from sopd_cli.status import Status

WORST_SLICES = 3  # per letter
MEASURABLE = ("cp", "tucker", "dedicom")  # models whose error by slice their tensor can supply

type Figures = dict[str, Any]


def measure(result: Result, search_work: int = SEARCH_WORK) -> Figures:
    """The figures of one model, as JSON. Components and slices count from 1."""
    figures = _starts(result) | {"degenerate": result.status == Status.DEGENERATE}
    if has_rank_one_terms(result):
        assert result.weights is not None
        rows = {name: unit_rows(np.nan_to_num(own.T)) for name, own in result.factors.items()}
        weights = result.weights / max(np.abs(result.weights).max(), TINY)
        figures |= _uniqueness(result.symmetry, rows, weights, search_work)
        figures |= _overlap(result.symmetry, rows, weights)
    return figures | {"worst_slices": _worst_slices(result)}


def has_rank_one_terms(result: Result) -> bool:
    return (
        result.weights is not None
        and set(result.factors) == set(result.symmetry)
        and bool(np.isfinite(result.weights).all())
    )


def tensor_adds_slices(result: Result) -> bool:
    return result.model in MEASURABLE and not result.each and result.relative_error > EXACT_FIT


def _starts(result: Result) -> Figures:
    if "starts_at_best" not in result.details or not result.starts:
        return {}
    count = len(result.starts["relative_error"])
    return {"starts": count, "starts_at_best": result.details["starts_at_best"]}


def _uniqueness(spec: str, rows: dict[str, Array], weights: Array, work: int) -> Figures:
    rank = len(weights)
    is_present = np.abs(weights) > 1e-12
    ranks = {
        letter: kruskal_rank(unit * is_present[:, None], work) for letter, unit in rows.items()
    }
    total = sum(ranks[letter].value for letter in spec)
    needed = len(spec) if rank == 1 else 2 * rank + len(spec) - 1
    return {
        "uniqueness_shown": total >= needed,
        "kruskal_ranks": {letter: found.value for letter, found in ranks.items()},
        "kruskal_exact": all(found.is_exact for found in ranks.values()),
        "kruskal_sum": total,
        "kruskal_needed": needed,
    }


def _overlap(spec: str, rows: dict[str, Array], weights: Array) -> Figures:
    cosines = {letter: unit @ unit.T for letter, unit in rows.items()}
    gram = np.outer(*[np.copysign(1, weights)] * 2)
    for letter in spec:
        gram *= cosines[letter]
    parts = np.abs(weights) * (gram @ np.abs(weights))
    model_square = max(parts.sum(), EPSILON)
    values = np.linalg.eigvalsh(gram)
    figures = {
        "shares": (parts / model_square).tolist(),
        "largest_component": float(np.abs(weights).max() / np.sqrt(model_square)),
        "condition_number": float(np.sqrt(values[-1] / max(values[0], EPSILON))),
    }
    if len(weights) == 1:
        return figures
    closest = [_extreme_pair(np.abs(cosines[letter])) | {"letter": letter} for letter in cosines]
    return figures | {
        "most_opposed": _extreme_pair(gram, sign=-1),
        "most_alike": max(closest, key=lambda pair: pair["cosine"]),
    }


def _extreme_pair(cosines: Array, sign: int = 1) -> Figures:
    upper = np.where(np.tri(len(cosines), dtype=bool), -np.inf, sign * cosines)
    first, second = divmod(int(upper.argmax()), len(upper))
    return {"components": [first + 1, second + 1], "cosine": float(cosines[first, second])}


def _worst_slices(result: Result) -> list[Figures]:
    """Those with most of the squared error, the most unusual first."""
    found = []
    for letter, errors in slice_errors(result).items():
        squares, labels = np.nan_to_num(errors) ** 2, result.labels.get(letter)
        if np.count_nonzero(squares) < 2:
            continue
        typical = np.median(squares[squares > 0])
        found += [
            {
                "letter": letter,
                "slice": index + 1,
                "label": labels[index] if labels else None,
                "share": float(squares[index] / squares.sum()),
                "times_median": float(squares[index] / typical),
            }
            for index in np.argsort(-squares, kind="stable")[:WORST_SLICES].tolist()
        ]
    return sorted(found, key=lambda row: -row["times_median"])
