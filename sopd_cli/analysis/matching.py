"""Matching the components of two models, up to order, sign and scale.

Two components are as alike as the product over the modes of their columns' cosines, the congruence.
The factor match score (Acar, Dunlavy, Kolda and Mørup, 2011) multiplies that by the ratio of the
smaller weight to the larger, and averages it over the pairing with the highest total. Components
that are left over, where the ranks differ, don't count.
"""

from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, row_norms, unit_rows
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result


class Components(NamedTuple):
    rows: list[Array]  # by mode: (members, rank, size)
    sizes: Array  # (members, rank), by which the rows' products are multiplied


def match(first: Result, second: Result) -> dict[str, Any]:
    """The scores and the pairs, as JSON. Components count from 1."""
    ours, theirs = _components(first), _components(second)
    _check_comparable(first, second, ours, theirs)
    ours, theirs = _on_common_rows(ours, theirs), _on_common_rows(theirs, ours)
    cosines = np.abs([a @ b.mT for a, b in zip(ours.rows, theirs.rows, strict=True)]).clip(max=1)
    congruences = cosines.prod(axis=0)
    pairs = ours.sizes[:, :, None], theirs.sizes[:, None, :]
    smaller, larger = np.minimum(*pairs), np.maximum(*pairs)
    scores = congruences * np.divide(smaller, larger, np.ones_like(larger), where=larger != 0)
    weighted, unweighted = (np.array([*map(_best_mean, table)]) for table in (scores, congruences))
    if np.isnan(weighted).all():
        raise SopdError("the models hold no finite components; fit them again")
    facts = {
        "ranks": list(scores.shape[1:]),
        "factor_match_score": float(np.nanmean(weighted)),
        "score_without_weights": float(unweighted[~np.isnan(weighted)].mean()),
    }
    if first.each or second.each:
        return facts | {"lowest_score": float(np.nanmin(weighted)), "scores": weighted.tolist()}
    return facts | _describe_pairs(scores[0], cosines[:, 0], ours.sizes[0], theirs.sizes[0])


def _components(result: Result) -> Components:
    if "core" in result.arrays:
        raise SopdError(
            "a Tucker model's columns can be rotated freely, so they have no components to match; "
            "compare models from `sopd decompose`"
        )
    columns: list[Array | None]
    if "mixing" in result.arrays:  # the factors themselves are those of the whitened signals
        columns, weights = [result.arrays["mixing"]], None
    else:  # DEDICOM's scales stand in for the factor of its last mode
        scales, weights = result.arrays.get("scales"), result.weights
        columns = [result.factors.get(letter, scales) for letter in result.symmetry]
    rows = [matrix.reshape(-1, *matrix.shape[-2:]).mT for matrix in columns if matrix is not None]
    if weights is None:
        weights = np.where(np.isnan(rows[0]).all(axis=-1), np.nan, 1.0)  # NaN marks a failed fit
    return Components(rows, np.abs(weights).reshape(rows[0].shape[:2]))


def _on_common_rows(own: Components, other: Components) -> Components:
    """With unit rows, over the slices that both models observed. The others hold NaN."""
    rows = [
        np.where(np.isnan(mine[:, :1] + theirs[:, :1]), 0, mine)
        for mine, theirs in zip(own.rows, other.rows, strict=True)
    ]
    sizes = own.sizes * np.prod([row_norms(matrix) for matrix in rows], axis=0)
    return Components([unit_rows(matrix) for matrix in rows], sizes)


def _check_comparable(first: Result, second: Result, ours: Components, theirs: Components) -> None:
    shapes = [[rows.shape[-1] for rows in model.rows] for model in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise SopdError(
            f"the models have shapes {' and '.join(map(format_shape, shapes))}; "
            "compare models of tensors of one shape"
        )
    if first.each and second.each and len(ours.sizes) != len(theirs.sizes):
        raise SopdError(
            f"the results hold {len(ours.sizes)} and {len(theirs.sizes)} models; "
            "compare equally many, or many with one"
        )
    members = [result.labels.get("member", []) for result in (first, second)]
    if members[0] != members[1] and sorted(members[0]) == sorted(members[1]):
        raise SopdError("the results hold the same tensors in another order; fit them in one")
    for own, other in [*zip(first.symmetry, second.symmetry, strict=False), ("channel",) * 2]:
        names = first.labels.get(own), second.labels.get(other)
        if None not in names and names[0] != names[1]:
            raise SopdError(
                f"the rows of factor '{own}' carry different labels, or the same in another "
                "order; fit both models to data with one list of labels"
            )


def _pairing(scores: Array) -> tuple[Array, Array]:
    """The assignment of highest total. Importing SciPy's takes 0.3 s, and is seldom needed."""
    favourites = scores.argmax(axis=1)
    if len(set(favourites.tolist())) == len(scores):
        return np.arange(len(scores)), favourites
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(scores, maximize=True)


def _best_mean(scores: Array) -> float:
    """NaN for a member of a stack that has failed."""
    return scores[_pairing(scores)].mean() if np.isfinite(scores).all() else np.nan


def _describe_pairs(scores: Array, cosines: Array, ours: Array, theirs: Array) -> dict[str, Any]:
    left, right = _pairing(scores)
    pairs = [
        {
            "first": a + 1,
            "second": b + 1,
            "score": float(scores[a, b]),
            "cosines": cosines[:, a, b].tolist(),
            "weight_ratio": float(theirs[b] / ours[a]) if ours[a] else None,
        }
        for a, b in zip(left.tolist(), right.tolist(), strict=True)
    ]
    return {
        "pairs": pairs,
        "unmatched_first": [n + 1 for n in range(len(ours)) if n not in left],
        "unmatched_second": [n + 1 for n in range(len(theirs)) if n not in right],
    }
