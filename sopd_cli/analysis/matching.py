"""Matching the components of two models, up to order, sign and scale.

Two components are as alike as the product over the modes of their columns' cosines, the congruence.
The factor match score (Acar, Dunlavy, Kolda and Mørup, 2011) multiplies that by the ratio of the
smaller weight to the larger, and averages it over the pairing with the highest total. Components
that are left over, where the ranks differ, don't count.

A letter can be skipped, as the samples' must be where two halves of a data set are compared. A
weight is then the size of scores that have no counterparts, so it doesn't count. Neither do signs,
which those scores can absorb.
"""

from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, row_norms, unit_rows
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result
from sopd_cli.tensors.labels import label_order, label_places

ALIKE = 0.95  # a score above which two models tell the same story
LOPSIDED = 0.2  # of the mismatch; if skipping a letter leaves less, that letter is its cause


class Mode(NamedTuple):
    letter: str
    rows: Array  # (members, rank, size)
    labels: list[str] | None


class Components(NamedTuple):
    rows: list[Array]  # by mode
    sizes: Array  # (members, rank), by which the rows' products are multiplied


def match(first: Result, second: Result, skip: str = "") -> dict[str, Any]:
    """The scores and the pairs, as JSON. Components count from 1, and letters are the first's."""
    modes = _compared_modes(first, second, skip)
    members = _members_in_order(first, second)
    ours = _components(first, [own.rows for own, _ in modes])
    theirs = _components(second, _rows_in_order(modes))
    theirs = Components([rows[members] for rows in theirs.rows], theirs.sizes[members])
    ours, theirs = _on_common_rows(ours, theirs), _on_common_rows(theirs, ours)
    cosines = np.abs([a @ b.mT for a, b in zip(ours.rows, theirs.rows, strict=True)]).clip(max=1)
    congruences = cosines.prod(axis=0)
    pairs = ours.sizes[:, :, None], theirs.sizes[:, None, :]
    smaller, larger = np.minimum(*pairs), np.maximum(*pairs)
    if skip:
        smaller = larger = smaller + 1  # which keeps the NaN of a failed member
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
    facts |= _describe_pairs(scores[0], cosines[:, 0], ours.sizes[0], theirs.sizes[0], bool(skip))
    return facts | {"warnings": [] if skip else _doubts(modes, cosines[:, 0], unweighted[0])}


def _modes(result: Result) -> list[Mode]:
    if "core" in result.arrays:
        raise SopdError(
            "a Tucker model's columns can be rotated freely, so they have no components to match; "
            "compare models from `sopd decompose`"
        )
    columns: list[tuple[str, Array | None]]
    if "mixing" in result.arrays:  # the factors themselves are those of the whitened signals
        columns = [("channel", result.arrays["mixing"])]
    else:  # DEDICOM's scales stand in for the factor of its last mode
        scales = result.arrays.get("scales")
        columns = [(letter, result.factors.get(letter, scales)) for letter in result.symmetry]
    return [
        Mode(letter, matrix.reshape(-1, *matrix.shape[-2:]).mT, result.labels.get(letter))
        for letter, matrix in columns
        if matrix is not None
    ]


def _compared_modes(first: Result, second: Result, skip: str) -> list[tuple[Mode, Mode]]:
    ours, theirs = _modes(first), _modes(second)
    if len(ours) != len(theirs):
        raise SopdError(
            f"the models have {len(ours)} and {len(theirs)} modes; compare models of one kind"
        )
    letters, skipped = {mode.letter for mode in ours}, set(skip.replace(",", ""))
    if not skipped < letters:
        raise SopdError(
            f"--skip can't be {skip!r}; the first model's factors are "
            f"{', '.join(sorted(letters))}, and one must be left to compare"
        )
    return [pair for pair in zip(ours, theirs, strict=True) if pair[0].letter not in skipped]


def _rows_in_order(modes: list[tuple[Mode, Mode]]) -> list[Array]:
    """The second model's rows in the order of the first's."""
    rows, faults = [], {}
    for ours, theirs in modes:
        sizes = ours.rows.shape[-1], theirs.rows.shape[-1]
        if sizes[0] != sizes[1]:
            faults[ours.letter] = f"has {sizes[0]} and {sizes[1]} rows"
        elif ours.labels is None or theirs.labels is None:
            rows.append(theirs.rows)
        elif order := label_order(ours.labels, theirs.labels):
            rows.append(theirs.rows[..., order])
        elif -1 in (places := label_places(ours.labels, theirs.labels)):
            odd = ours.labels[places.index(-1)]
            faults[ours.letter] = f"has different labels ({odd!r} is only in the first)"
        else:
            faults[ours.letter] = "has a label twice, and its rows in another order"
    if not faults:
        return rows
    remedy = "fit both models to data with the same rows"
    if len(faults) == 1 and rows:
        remedy = f"give --skip {min(faults)} to compare the rest, as for two sets of samples"
    found = ", and ".join(f"factor '{letter}' {fault}" for letter, fault in faults.items())
    raise SopdError(f"{found}; {remedy}")


def _members_in_order(first: Result, second: Result) -> list[int] | slice:
    """The second stack's tensors by label, where it has the first's, and otherwise by place."""
    if first.each and second.each and len(first.status) != len(second.status):
        raise SopdError(
            f"the results hold {len(first.status)} and {len(second.status)} models; "
            "compare equally many, or many with one"
        )
    ours, theirs = (result.labels.get("member", []) for result in (first, second))
    if (order := label_order(ours, theirs)) is None and sorted(ours) == sorted(theirs):
        raise SopdError("the results hold the same tensors in another order; fit them in one")
    return order or slice(None)


def _components(result: Result, rows: list[Array]) -> Components:
    weights = result.weights
    if weights is None or "mixing" in result.arrays:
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


def _doubts(modes: list[tuple[Mode, Mode]], cosines: Array, score: float) -> list[str]:
    """Without labels, two equally large sets of samples look like one."""
    letters = [own.letter for own, _ in modes]
    return [
        f"The models differ mostly in factor '{own.letter}', whose rows were paired by place. If "
        f"they are different samples, give --skip {own.letter}."
        for mode, (own, other) in enumerate(modes)
        if score < ALIKE and len(modes) > letters.count(own.letter) == 1
        if None in (own.labels, other.labels)
        if 1 - _best_mean(np.delete(cosines, mode, 0).prod(axis=0)) < LOPSIDED * (1 - score)
    ]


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


def _describe_pairs(
    scores: Array, cosines: Array, ours: Array, theirs: Array, is_partial: bool
) -> dict[str, Any]:
    left, right = _pairing(scores)
    pairs = [
        {
            "first": a + 1,
            "second": b + 1,
            "score": float(scores[a, b]),
            "cosines": cosines[:, a, b].tolist(),
            "weight_ratio": float(theirs[b] / ours[a]) if ours[a] and not is_partial else None,
        }
        for a, b in zip(left.tolist(), right.tolist(), strict=True)
    ]
    return {
        "pairs": pairs,
        "unmatched_first": [n + 1 for n in range(len(ours)) if n not in left],
        "unmatched_second": [n + 1 for n in range(len(theirs)) if n not in right],
    }
