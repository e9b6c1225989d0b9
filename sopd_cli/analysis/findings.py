"""Diagnostics in words: each finding is one sentence that ends with what to do next."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sopd_cli.analysis.diagnostics import (
    OUTLYING,
    Figures,
    has_rank_one_terms,
    measure,
    tensor_adds_slices,
)
from sopd_cli.analysis.kruskal import QUICK_SEARCH_WORK, SEARCH_WORK
from sopd_cli.analysis.residuals import EXACT_FIT, slice_freedoms
from sopd_cli.models.result import Result
from sopd_cli.status import remedy_for_degeneracy

OPPOSED = -0.85  # the cosine between two components below which they are said to cancel
ALIKE = 0.98  # the cosine between two columns above which they are hard to tell apart
ILL_CONDITIONED = 30.0
NEGLIGIBLE = 1e-3  # a share of the model
CONSISTENT = 80.0  # percent
MAGNIFIED = 20.0  # noise in the core, from which low consistency says nothing of the model
# Words of the warnings that the observed entries don't fix a model.
OPEN_GAPS = ("in the gaps", "nothing connects")
# A projection's components were judged where they were fitted, and a separation warns itself.
UNJUDGED = ("projection", "separation")


def diagnose(result: Result, quickly: bool = False) -> dict[str, Any]:
    """The figures, and under `findings` what they mean. `quickly` settles for bounds sooner."""
    if result.each or result.model in UNJUDGED:
        return {"findings": []}
    figures = measure(result, QUICK_SEARCH_WORK if quickly else SEARCH_WORK)
    figures["core_consistency"] = result.details.get("core_consistency")
    topics = [_agreement, _subjects if result.model == "indscal" else _slices]
    if has_rank_one_terms(result):
        topics = [_uniqueness, _degeneracy, _conditioning, _shares, _consistency, *topics]
    return figures | {"findings": [line for topic in topics for line in topic(result, figures)]}


def _uniqueness(result: Result, figures: Figures) -> Iterator[str]:
    total, needed = figures["kruskal_sum"], figures["kruskal_needed"]
    if figures["uniqueness_shown"] and (doubt := _doubt(result, figures)):
        yield f"Kruskal's condition holds ({total} ≥ {needed}), but {doubt}."
    elif figures["uniqueness_shown"]:
        yield (
            f"The components are unique by Kruskal's condition ({total} ≥ {needed}), so no "
            "rotation gives the same model; you can interpret them one by one."
        )
    elif not total:
        yield "A component has no weight, so its columns are arbitrary; lower --rank."
    elif len(result.shape) == 2:
        yield (
            "A matrix's components can be rotated without changing the model; interpret the space "
            "that they span, or add a third mode."
        )
    else:
        bound = "" if figures["kruskal_exact"] else "at least "
        yield (
            f"Kruskal's condition doesn't show uniqueness ({bound}{total} of the {needed} needed), "
            "though the model may well be unique; fit it with another --seed and `sopd compare` "
            "the two."
        )


def _doubt(result: Result, figures: Figures) -> str | None:
    """Why components that meet the condition still can't be read one by one."""
    if figures["degenerate"]:
        return "the fit is degenerate; don't interpret its components"
    if any(words in warning for warning in result.warnings for words in OPEN_GAPS):
        return (
            "it is about complete tensors, and the gaps leave this model open; heed the warnings "
            "before you interpret it"
        )
    if not figures["unique_beyond_noise"]:
        return (
            "only by a margin within the noise, so other components may fit as well; before you "
            "interpret them, fit two halves of the data and `sopd compare` them"
        )
    if "most_alike" in figures and (
        figures["most_alike"]["cosine"] > ALIKE
        or figures["most_opposed"]["cosine"] < OPPOSED
        or figures["condition_number"] > ILL_CONDITIONED
    ):
        return "some components lie close together; see the next findings for which"
    return None


def _degeneracy(result: Result, figures: Figures) -> Iterator[str]:
    opposed = figures.get("most_opposed")
    size = f"the largest component is {figures['largest_component']:.3g} times the model's size"
    remedy = remedy_for_degeneracy(result.model)
    if figures["degenerate"]:
        yield f"The fit is degenerate, as {size} and others cancel it; {remedy}."
    elif opposed and opposed["cosine"] < OPPOSED:
        yield (
            f"Components {_pair(opposed)} largely cancel (cosine {opposed['cosine']:.3f}), which "
            f"is how degeneracy begins; {remedy}."
        )
    elif opposed:
        yield (
            f"The fit is not degenerate (the lowest cosine between components is "
            f"{opposed['cosine']:z.2f}); nothing needs to be bounded."
        )


def _conditioning(result: Result, figures: Figures) -> Iterator[str]:
    alike, number = figures.get("most_alike"), figures["condition_number"]
    if alike is None:
        return
    if number > ILL_CONDITIONED:
        yield (
            f"The components are nearly dependent (condition number {number:.3g}), so small "
            "changes in the data move them far; lower --rank."
        )
    elif alike["cosine"] > ALIKE:
        yield (
            f"Components {_pair(alike)} are nearly the same in factor {alike['letter']} (cosine "
            f"{alike['cosine']:.3f}; condition number {number:.3g}), which makes them sensitive "
            "to noise; read them as a pair, or lower --rank."
        )
    else:
        yield (
            f"The components are well apart (condition number {number:.3g}); you can rank them "
            "by their weights."
        )


def _shares(result: Result, figures: Figures) -> Iterator[str]:
    shares = np.abs(figures["shares"])
    if len(shares) == 1 or min(figures["shares"]) < -NEGLIGIBLE or not shares.any():
        return  # shares of components that cancel mean nothing
    weakest = int(shares.argmin())
    span = f"Components carry {_percent(shares.max())} to {_percent(shares.min())} of the model"
    if shares[weakest] < NEGLIGIBLE:
        yield f"{span}, so number {weakest + 1} may be noise; try a lower --rank."
    elif "rank_evidence" in result.details or result.model != "cp":
        yield f"{span}; `sopd plot` shows each."
    else:
        yield f"{span}; --rank auto tests whether all are needed."


def _consistency(result: Result, figures: Figures) -> Iterator[str]:
    if (percent := figures["core_consistency"]) is None or result.rank == 1:
        return
    if percent >= CONSISTENT:
        yield (
            f"Core consistency is {percent:.0f} %, so the components don't interact; "
            "you need no Tucker model."
        )
        return
    shown, rank = f"{percent:.0f} %" if percent >= 0 else "negative", len(figures["shares"])
    # The pseudo-inverse of a random factor magnifies squared noise by about size / (size − rank).
    if np.prod([size / (size - rank + 0.5) for size in result.shape]) > MAGNIFIED:
        yield (
            f"Core consistency is {shown}, which noise alone can cause at a rank so close to the "
            "sizes; go by the gains of a sweep with --rank instead."
        )
    else:
        yield (
            f"Core consistency is {shown}, as happens when components interact, overlap or fit "
            "noise; compare with a lower --rank, or with `sopd tucker`."
        )


def _agreement(result: Result, figures: Figures) -> Iterator[str]:
    if "starts" not in figures:
        return
    agreed, count = figures["starts_at_best"], figures["starts"]
    if result.relative_error < EXACT_FIT:
        yield "The fit is exact, so no start can do better; more --starts are not needed."
    elif count == 1:
        yield "One start was run; --starts 8 tests whether others reach the same error."
    elif agreed > 1:
        yield f"{agreed} of {count} starts reached this error; more --starts are unlikely to help."
    else:
        yield (
            f"Only one of {count} starts reached this error, so a lower one may exist; "
            f"try --starts {4 * count}."
        )


def _slices(result: Result, figures: Figures) -> Iterator[str]:
    if not figures["worst_slices"]:
        if result.starts and tensor_adds_slices(result):
            yield (
                "The error by slice isn't stored, to save time; `sopd inspect RESULT --tensor "
                "INPUT` finds the slices that fit worst."
            )
        return
    worst = figures["worst_slices"][0]
    name = f"{worst['slice']}" + (f" ({worst['label']})" if worst["label"] else "")
    fact = (
        f"{name} of {worst['letter']} has {_percent(worst['share'])} of the squared error, "
        f"{worst['times_median']:.3g} times the median"
    )
    if slice_freedoms(result, worst["letter"]) is not None:
        fact += " per observed entry"
    if worst["times_median"] > worst["threshold"]:
        yield f"Slice {fact}; check it for faults, or fit without it."
    else:
        yield f"The error is spread evenly (slice {fact}); none needs leaving out."


def _subjects(result: Result, figures: Figures) -> Iterator[str]:
    """INDSCAL's slices, of which every result has the share that is explained."""
    explained, labels = result.arrays.get("explained", np.empty(0)), result.labels.get("k")
    if result.relative_error < EXACT_FIT or np.isfinite(explained).sum() < 2:
        return
    worst, typical = int(np.nanargmin(explained)), np.nanmedian(explained)
    stands_out = 1 - explained[worst] > OUTLYING * (1 - typical)
    yield (
        f"Subject {worst + 1}{f' ({labels[worst]})' if labels else ''} fits worst, with "
        f"{_percent(explained[worst])} explained against a median of {_percent(typical)}; "
        + ("check it for faults, or fit without it." if stands_out else "none needs leaving out.")
    )


def _pair(pair: Figures) -> str:
    return " and ".join(map(str, pair["components"]))


def _percent(share: float) -> str:
    return f"{100 * share:.0f} %" if share >= 0.1 else f"{100 * share:.2g} %"
