"""The best rows of one factor for new slices, with the rest of a model fixed.

A CP or Tucker model is linear in that factor, so each row is a small least-squares problem, under
the bound and the ridge that the model was fitted with. A DEDICOM slice is quadratic in its scales
and has local optima, which take a search (`dedicom.scales`).
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.multilinear import mode_product, multilinear, singular_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.rowwise import diagonals
from sopd_cli.algebra.trees import join
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.base import Memo, rows_but
from sopd_cli.tensors.dense import TALL_ABOVE
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.masks import Mask

# The last of Newton's steps leaves far less. Any tighter, and a slice whose best scales lie at
# infinity would follow them there.
SCALES_TOL = 1e-7


class Scores(NamedTuple):
    values: Array  # (slices, rank)
    fit: Fits | None = None  # where they took iterations


class _SliceRidges(NonnegativeObjective):
    """A fit's ridge goes by the observed share of the tensor, and this one by each slice's own."""

    def _normals(self, name: str, factors: Factors, memo: Memo, mask: Mask) -> Array:
        normal = super()._normals(name, factors, memo, mask)
        if self.ridge and normal.shape[3] > 1:
            excess = mask.relative_coverage(self.symmetry.spec.index(name)) - 1
            overlaps = self._overlaps(name, [*map(factors.get, self.symmetry.spec)], factors)
            diagonals(normal)[...] += self.ridge * excess * overlaps
        return normal


def cp_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    ridge, bounded = fitted.options.get("ridge", 0.0), free * is_bounded(fitted, free)
    objective = _SliceRidges(problem.tensor, problem.symmetry, ridge, bounded)
    assert fitted.weights is not None
    is_used = fitted.weights[:, None] != 0  # the columns of any other component mean nothing
    factors = {letter: own * is_used for letter, own in _rows(fitted, but=free).items()}
    rows = objective.best_factor(free, factors, {})
    return Scores((rows * objective.norms)[0].T * problem.tensor.units[0])


def tucker_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    tensor, symmetry = problem.given, problem.symmetry
    factors, (mode,) = _rows(fitted, but=free), symmetry.modes[free]
    core = fitted.arrays["core"][None] / (fitted.norm or 1)
    bases = rows_but(mode, symmetry, factors)
    turn, values, slices = np.linalg.svd(unfold(core, [mode])[0], full_matrices=False)
    is_used = values > 1e-12 * values[0]
    whitening = turn[:, is_used].T / values[is_used, None]  # makes the core's slices orthonormal
    rows = slices[is_used] @ unfold(tensor.project(bases), [mode])[0].T
    if tensor.has_gaps and is_used.any():
        normals = _probed_normals(problem, mode_product(core, whitening[None], mode), bases, rows)
        rows = np.matvec(np.linalg.pinv(normals, rtol=1e-10, hermitian=True), rows.T).T
    return Scores(rows.T @ whitening * (tensor.units[0] / (fitted.norm or 1)))


def _probed_normals(
    problem: Problem, core: Array, bases: list[Array | None], pulls: Array
) -> Array:
    """The normal matrices of the mode without a basis, from the data's `pulls` on its rows.

    The gradient by a slice's row x is Nx − pull, so one pass gives a column of every slice's N.
    """
    from sopd_cli.objectives.tucker_gaps import IncompleteTucker

    ranks = dict(zip(problem.symmetry.spec, core.shape[1:], strict=True))
    objective = IncompleteTucker(problem.given, problem.symmetry, ranks)
    mode = next(mode for mode, rows in enumerate(bases) if rows is None)
    targets = pulls / objective.norm
    sizes = np.abs(targets).max(axis=0) + TINY  # so that the difference keeps its digits

    def column(unit: Array) -> Array:
        probing = [*bases[:mode], np.outer(unit, sizes)[None], *bases[mode + 1 :]]
        return (objective.measure(core, probing)[1].bases[mode][0] + targets) / sizes

    return np.array([*map(column, np.eye(len(pulls)))]).T


def dedicom_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    from sopd_cli.models.dedicom.outcome import unknowns_of
    from sopd_cli.models.dedicom.scales import best_scales
    from sopd_cli.objectives.dedicom import RELATIONS, SCALES, DedicomObjective
    from sopd_cli.objectives.dedicom_scales import ScalesObjective, Slices
    from sopd_cli.solvers.slice_newton import SliceNewton

    class InTurn(ScalesObjective):
        """With gaps, each start's misfit is as large as the tensor."""

        def evaluate(self, scales: Array) -> Slices:
            return join(*map(super().evaluate, scales[:, None]))

    tensor, bounded = problem.given, is_bounded(fitted, free)
    if not tensor.norms[0]:  # Newton's steps would only ever approach zero
        count = tensor.shape[fitted.symmetry.index(free)]
        return Scores(np.zeros((count, len(fitted.arrays["relations"]))))
    model = {name: np.nan_to_num(values) for name, values in unknowns_of(fitted).items()}
    size = np.abs(model[RELATIONS]).max() or 1
    model[RELATIONS] = model[RELATIONS] / size
    objective = DedicomObjective(tensor, problem.symmetry, fitted.rank, nonnegative=bounded)  # type: ignore[arg-type]
    is_large = tensor.observed is not None and tensor.size > TALL_ABOVE
    slices = (InTurn if is_large else ScalesObjective)(objective, model)
    start, stopping = best_scales(slices, runner), runner.stopping._replace(tol=SCALES_TOL)
    fit = runner.run(SliceNewton(), slices, runner.enter({SCALES: start}), stopping)
    scales = fit.factors[SCALES] * np.sqrt(objective.norm * tensor.units[0] / size)
    usual = np.abs(singular_rows(model[SCALES], 1))  # decides a slice's sign, as in the fit
    return Scores((scales * np.where(usual @ scales < 0, -1, 1))[0].T, fit)


def is_bounded(fitted: Result, free: str) -> bool:
    bounded = fitted.options.get("nonnegative") or ""  # letters, or DEDICOM's flag
    return fitted.model == "indscal" or bounded is True or free in bounded


def normal_matrices(
    problem: Problem, fitted: Result, free: str, sizes: Array
) -> tuple[Array, Array]:
    """Each slice's (slices or 1, rank, rank) and a complete one's, for scores in units of `sizes`.

    They share an arbitrary factor. DEDICOM's derivative at those scales is a Tucker model.
    """
    tensor, symmetry, factors = problem.tensor, problem.symmetry, _rows(fitted, but=free)
    (mode,) = symmetry.modes[free]
    bases = rows_but(mode, symmetry, factors)
    grams = [None if rows is None else rows @ rows.mT for rows in bases]
    if fitted.weights is not None:
        assert isinstance(tensor, IncompleteTensor)
        normals = tensor.mask.normal_matrices(free, symmetry, factors, {})[0].T
        complete = np.prod([gram[0] for gram in grams if gram is not None], axis=0)
        return normals * np.outer(sizes, sizes), complete * np.outer(sizes, sizes)
    if fitted.model == "tucker":
        core = mode_product(fitted.arrays["core"][None], np.diag(sizes)[None], mode)
    else:
        halves = np.diag(sizes)[..., None] * sizes
        core = np.moveaxis((halves + halves.mT) * fitted.arrays["relations"], 0, mode)[None]
    core = core / (np.abs(core).max() or 1)
    slices = unfold(core, [mode])[0]
    pulls = slices @ unfold(problem.given.project(bases), [mode])[0].T
    complete = slices @ unfold(multilinear(core, grams), [mode])[0].T
    return _probed_normals(problem, core, bases, pulls), complete


def _rows(fitted: Result, but: str) -> Factors:
    """A row that the model couldn't estimate becomes zero, and so plays no part."""
    return {
        letter: np.nan_to_num(columns).T[None].copy()
        for letter, columns in fitted.factors.items()
        if letter != but
    }


SCORERS = {
    "cp": cp_scores,
    "indscal": cp_scores,
    "tucker": tucker_scores,
    "dedicom": dedicom_scores,
}
