"""INDSCAL: one space of objects, whose axes each subject stretches by weights of their own.

Subject k's scalar products are X Wₖ Xᵀ with diagonal Wₖ ≥ 0, which is the CP model `iik` with a
non-negative last factor. The space X is scaled so that each axis has a mean weight of 1.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.models import cp
from sopd_cli.models.cp.outcome import rebuild
from sopd_cli.models.execution import recast
from sopd_cli.models.indscal.products import read_judgements
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.problem import Problem, prepare
from sopd_cli.models.relay import Relay, verbatim
from sopd_cli.models.residuals import relative_residuals, slice_squares
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data

__all__ = ["add_subjects", "fit", "rebuild"]


def fit(data: Data, settings: IndscalSettings, monitor: Monitor, resume: Result | None) -> Result:
    def fit_products(products: Data, earlier: Result | None) -> Result:
        chosen = settings.as_cp()
        if earlier is not None:
            chosen = replace(chosen, init=earlier, starts=None)
        problem = prepare(products, chosen)
        relay = Relay(monitor, progress=verbatim, checkpoint=partial(_describe, problem=problem))
        result = cp.fit_rank(problem, settings.rank, chosen, relay, None if earlier else resume)
        return _describe(result, problem)

    return read_judgements(data, settings).fit(fit_products)


def _describe(result: Result, problem: Problem) -> Result:
    recast(result, "indscal")
    result.warnings = [
        text.replace("--nonnegative", "Keeping weights non-negative") for text in result.warnings
    ]
    means = np.nanmean(result.scores("k"), axis=0)
    residuals = relative_residuals(*slice_squares(result, problem.given, 2))
    add_subjects(result, result.factors["i"] * np.sqrt(means), residuals)
    return result


def add_subjects(result: Result, space: Array, residuals: Array) -> None:
    """The space, with each subject's weights in it and share of variance explained."""
    weights = result.scores("k") / (np.nansum(space**2, axis=0) + TINY)
    result.arrays |= {"space": space, "subject_weights": weights, "explained": 1 - residuals**2}
    result.axes |= {
        "space": ("i", "component"),
        "subject_weights": ("k", "component"),
        "explained": ("k",),
    }
    result.details["explained"] = 1 - result.relative_error**2
