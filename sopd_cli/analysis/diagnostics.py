"""The figures that say how far a result can be trusted, from its stored arrays alone.

Scale each component to unit norm. Their Gram matrix Γ is then the entrywise product of the modes'
cosines, and holds nearly everything:

- an entry near −1 (with the weights' signs) is a pair of components that cancel;
- the root of its condition number is how much an error in the data can grow in the weights;
- wᵣ (Γw)ᵣ / wᵀΓw is a component's share of the model. Shares add up to 1, and where components
  cancel, some are negative.

Noise of variance σ² gives each of a weighted factor's n rows the covariance σ² Γ₋⁻¹, where Γ₋
leaves that mode out. So it adds at most about σ² (√n + c)² Γ₋⁻¹ to the factor's Gram matrix, and
Kruskal's condition holds beyond the noise if it holds with that taken off.
"""

from functools import reduce
from math import factorial, prod
from typing import Any

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import EPSILON, TINY, Array, unit_rows
from sopd_cli.analysis.kruskal import DEPENDENT, SEARCH_WORK, gram_rank, kruskal_rank
from sopd_cli.analysis.residuals import (
    EXACT_FIT,
    slice_errors,
    slice_freedoms,
    slice_squares_per_entry,
)
from sopd_cli.models.result import Result
from sopd_cli.status import Status

WORST_SLICES = 3  # per letter
OUTLYING = 4.0  # a slice's squared error over the median slice's
CHANCE = 1e-3  # that noise lifts any of a letter's slices above its threshold
NOISE_REACH = 4.0  # the c above, in standard deviations
MEASURABLE = ("cp", "tucker", "dedicom")  # models whose error by slice their tensor can supply

type Figures = dict[str, Any]


def measure(result: Result, search_work: int = SEARCH_WORK) -> Figures:
    """The figures of one model, as JSON. Components and slices count from 1."""
    figures = _starts(result) | {"degenerate": result.status == Status.DEGENERATE}
    if has_rank_one_terms(result):
        assert result.weights is not None
        rows = {name: unit_rows(np.nan_to_num(own.T)) for name, own in result.factors.items()}
        weights = result.weights / max(np.abs(result.weights).max(), TINY)
        cosines = {letter: unit @ unit.T for letter, unit in rows.items()}
        figures |= _uniqueness(result.symmetry, rows, weights, search_work)
        figures |= _overlap(result.symmetry, cosines, weights)
        figures["unique_beyond_noise"] = figures["uniqueness_shown"] and (
            _sum_beyond_noise(result, cosines, weights, search_work) >= figures["kruskal_needed"]
        )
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


def _sum_beyond_noise(result: Result, grams: dict[str, Array], weights: Array, work: int) -> int:
    spec = result.symmetry
    others = {letter: spec.replace(letter, "", 1) for letter in grams}
    normals = np.array(
        [reduce(np.multiply, [grams[name] for name in own]) for own in others.values()]
    )
    normals *= weights * weights[:, None]
    variance = _noise_variance(result, float(np.vdot(normals[0], next(iter(grams.values())))))
    reaches = [
        variance * _mirrors(own) * (len(result.factors[letter]) ** 0.5 + NOISE_REACH) ** 2
        for letter, own in others.items()
    ]
    lowered = np.array([*grams.values()]) - np.reshape(reaches, (-1, 1, 1)) * batched.inv(normals)
    if not np.isfinite(lowered).all():
        return 0
    if np.linalg.eigvalsh(lowered).min() > DEPENDENT**2:  # as is usual, and quick
        return len(spec) * len(weights)
    ranks = zip(grams, (gram_rank(own, work).value for own in lowered), strict=True)
    return sum(spec.count(letter) * rank for letter, rank in ranks)


def _noise_variance(result: Result, model_square: float) -> float:
    """Per entry, over the observed share, in units where the model has that squared norm."""
    assert result.weights is not None
    square = (result.norm / np.abs(result.weights).max()) ** 2
    unexplained = result.relative_error**2
    coverage = min(max(square * (1 - unexplained) / (model_square + TINY), EPSILON), 1)
    unknowns = sum(own.size for own in result.factors.values()) * _mirrors(result.symmetry)
    return square * unexplained / max(coverage * prod(result.shape) - unknowns, 1) / coverage


def _mirrors(spec: str) -> int:
    """How many entries repeat the same noise."""
    return prod(factorial(spec.count(letter)) for letter in set(spec))


def _overlap(spec: str, cosines: dict[str, Array], weights: Array) -> Figures:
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
    """Those with most squared error per observed entry, the most unusual first."""
    found, per_entry = [], slice_squares_per_entry(result)
    for letter, errors in slice_errors(result).items():
        squares, labels = np.fmax(errors**2, 0), result.labels.get(letter)
        levels = np.fmax(per_entry[letter], 0)  # without NaN
        if np.count_nonzero(levels) < 2:
            continue
        known = np.sort(levels[levels > 0])
        levels /= (known[len(known) // 2] + known[~(len(known) // 2)]) / 2  # quicker than np.median
        thresholds = _thresholds(slice_freedoms(result, letter), len(levels))
        found += [
            {
                "letter": letter,
                "slice": index + 1,
                "label": labels[index] if labels else None,
                "share": float(squares[index] / squares.sum()),
                "times_median": float(levels[index]),
                "threshold": float(thresholds[index]),
            }
            for index in np.argsort(-levels / thresholds, kind="stable")[:WORST_SLICES].tolist()
        ]
    return sorted(found, key=lambda row: -row["times_median"] / row["threshold"])


def _thresholds(freedoms: Array | None, count: int) -> Array:
    """Few entries can be large by chance: χ²/d exceeds 1 + 2√(x/d) + 2x/d less often than e⁻ˣ."""
    if freedoms is None:
        return np.full(count, OUTLYING)
    tails = np.log(count / CHANCE) / freedoms
    return np.fmax(1 + 2 * np.sqrt(tails) + 2 * tails, OUTLYING)
