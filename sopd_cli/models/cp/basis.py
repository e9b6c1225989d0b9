"""CANDELINC: a CP model in which some factors lie in the span of a design matrix.

Let Q be an orthonormal basis of each span, and G the tensor projected on them. Every allowed model
M lies within the spans, so

    ‖T − M‖² = ‖T‖² − ‖G‖² + ‖G − QM‖².

The constrained fit is therefore an ordinary fit of G, after one pass over the tensor, and only the
errors and the factors need translating back. With gaps there is no such G, so the factors
themselves are confined (`objectives.spanned`).
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, ERROR_DIGITS, TINY, Array, unit_rows
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.cp.canonical import canonical
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.gaps import unobserved_warnings
from sopd_cli.models.problem import Problem
from sopd_cli.models.relay import Relay, verbatim
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor, Progress
from sopd_cli.objectives.base import WEIGHTS, rows_by_mode
from sopd_cli.status import Status
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.labels import label_places
from sopd_cli.tensors.partial import projected_size
from sopd_cli.tensors.sparse import SparseTensor

type FitRank = Callable[[Problem, int, CpSettings, Monitor, Result | None], Result]


def fit_in_spans(
    fit_rank: FitRank,
    problem: Problem,
    rank: int,
    settings: CpSettings,
    monitor: Monitor,
    resume: Result | None,
) -> Result:
    designs = _Designs(problem, settings)
    if problem.tensor.has_gaps:
        relay = Relay(monitor, progress=verbatim, checkpoint=designs.describe)
        plain = replace(settings, basis={})
        return designs.describe(fit_rank(designs.confined(), rank, plain, relay, resume))
    monitor.report(Progress("project"))
    spans = _Spans(designs)
    init = spans.lower(settings.init) if isinstance(settings.init, Result) else settings.init
    within = replace(settings, basis={}, init=init, target_error=spans.core_target())
    relay = Relay(monitor, progress=spans.whole_progress, checkpoint=spans.lift)
    return spans.lift(fit_rank(spans.core, rank, within, relay, resume and spans.lower(resume)))


class _Designs:
    def __init__(self, problem: Problem, settings: CpSettings) -> None:
        self.problem, self.settings = problem, settings
        self.matrices = {
            letter: _checked(letter, _in_order(letter, problem, settings), problem)
            for letter in settings.basis
        }
        self.bases = {letter: _span(design) for letter, design in self.matrices.items()}
        self.caveats = [
            f"The basis of '{letter}' has {design.shape[1]} columns but rank {rank}, so its "
            "coefficients are the smallest of many that give the same factor."
            for letter, design in self.matrices.items()
            if (rank := self.bases[letter].shape[1]) < design.shape[1]
        ]

    def confined(self) -> Problem:
        """The problem with gaps, in which a design also gives the rows of unobserved slices."""
        if self.settings.orthogonal or self.settings.method == "als":
            option = "--orthogonal" if self.settings.orthogonal else "--method als"
            raise SopdError(f"{option} with --basis needs every entry; drop it, or fill the gaps")
        unobserved, moot = dict(self.problem.unobserved or {}), unobserved_warnings(self.problem)
        for letter, (basis,) in self.bases.items():
            observed = np.delete(basis, unobserved.pop(letter, []), axis=1)
            if np.linalg.matrix_rank(observed, 1e-8) < len(basis):
                raise SopdError(
                    f"the observed slices of '{letter}' don't determine all {len(basis)} "
                    "coefficients of its basis; give fewer columns"
                )
        stale = [moot.get(letter) for letter in self.bases]
        warnings = [text for text in self.problem.warnings if text not in stale] + self.caveats
        return self.problem._replace(warnings=warnings, unobserved=unobserved, bases=self.bases)

    def describe(self, result: Result) -> Result:
        """Add the coefficients."""
        result.options = self.settings.options()
        for letter, (basis,) in self.bases.items():
            result.factors[letter][:, result.weights == 0] = basis[0, :, None]
            inverse = np.linalg.pinv(basis @ self.matrices[letter], rtol=0)
            result.arrays[f"coefficients/{letter}"] = inverse @ (basis @ result.factors[letter])
            result.axes[f"coefficients/{letter}"] = (f"basis_{letter}", "component")
        return result


class _Spans:
    """The projected problem, and the way between its models and the whole tensor's."""

    def __init__(self, designs: _Designs) -> None:
        self.designs, self.bases, self.settings = designs, designs.bases, designs.settings
        problem = self.problem = designs.problem
        core = _projected(problem.tensor, [*map(self.bases.get, problem.symmetry.spec)])
        warnings = problem.warnings + designs.caveats
        if core.norms[0] < 100 * EPSILON * problem.given.norms[0]:
            warnings.append("The tensor has no part within the basis, so every weight is zero.")
        self.core = Problem(core, core, problem.symmetry, {}, warnings)
        self.kept = float(core.norms[0] / (problem.given.norms[0] + TINY)) ** 2
        is_whole = 1 - self.kept < 100 * EPSILON or not problem.given.norms[0]
        self.lost = 0.0 if is_whole else 1 - self.kept

    def whole_error(self, error: Any) -> Any:
        return np.sqrt(self.lost + self.kept * np.square(error))

    def whole_progress(self, progress: Progress) -> Progress:
        if progress.relative_error is None:
            return progress
        return progress._replace(relative_error=self.whole_error(progress.relative_error))

    def core_target(self) -> float | None:
        """None also where the target is out of reach, so that the fit converges instead."""
        target = self.settings.target_error
        if target is None or target**2 < self.lost:
            return None
        return float(np.sqrt((target**2 - self.lost) / (self.kept + TINY)))

    def lower(self, result: Result) -> Result:
        """A start within the spans. One that suits no such start is left for the plan to refuse."""
        if result.weights is None or tuple(result.shape) != self.problem.tensor.shape:
            raise SopdError(
                f"--init is a {result.model} model of shape {format_shape(result.shape)}; give a "
                f"CP model of shape {format_shape(self.problem.tensor.shape)}"
            )
        factors = {}
        for letter, modes in self.problem.symmetry.modes.items():
            columns = np.nan_to_num(result.factors[result.symmetry[modes[0]]])
            factors[letter] = self.bases[letter][0] @ columns if letter in self.bases else columns
        spec = self.problem.symmetry.spec
        return replace(result, symmetry=spec, shape=self.core.tensor.shape, factors=factors)

    def lift(self, fitted: Result) -> Result:
        given, symmetry = self.problem.given, self.problem.symmetry
        rows = model_rows(fitted)
        rows |= {letter: rows[letter] @ basis for letter, basis in self.bases.items()}
        weights, factors = canonical(symmetry, rows, self.settings.nonnegative)
        error = float(self.whole_error(fitted.relative_error))
        if ERROR_DIGITS * error**2 < EPSILON:  # ‖T‖² − ‖G‖² has cancelled
            model = factors | {WEIGHTS: (weights / given.units)[..., None]}
            squares = given.residual_squares(rows_by_mode(symmetry, model))
            error = float(np.sqrt(squares[0]) / (given.norms[0] + TINY))
        result = replace(
            fitted,
            shape=given.shape,
            weights=weights[0],
            factors={letter: own[0].T.copy() for letter, own in factors.items()},
            relative_error=error,
            norm=float(given.norms[0] * given.units[0]),
            labels=self.problem.labels,
        )
        for table in (result.convergence, result.starts):
            table["relative_error"] = self.whole_error(table["relative_error"])
        result.details["error_outside_basis"] = min(self.lost**0.5, error)
        if result.status == Status.CONVERGED and error > (self.settings.target_error or error):
            result.status = Status.STALLED.value
            result.warnings.append("The basis leaves more than the target error; give a wider one.")
        return self.designs.describe(result)


def _projected(tensor: Tensor, bases: list[Array | None]) -> Tensor:
    """A sparse tensor stays sparse where its other modes would make a dense one dearer."""
    rows = prod(basis.shape[1] for basis in bases if basis is not None)
    is_cheaper = rows * tensor.work < projected_size(tensor.shape, bases)
    if isinstance(tensor, SparseTensor) and is_cheaper:
        return tensor.projected_list(bases)
    return DenseTensor(np.ascontiguousarray(tensor.project(bases)), units=tensor.units)


def _in_order(letter: str, problem: Problem, settings: CpSettings) -> Array:
    """The design, with its rows matched to the mode's labels where it names any of them."""
    design, labels = settings.basis[letter], problem.labels.get(letter, [])
    names = settings.basis_labels.get(letter, labels)
    are_numbered = all(name == str(row) for row, name in enumerate(names, "0" not in names))
    if names == labels or are_numbered:  # as R and pandas number any table's rows
        return design
    if len(set(names)) < len(names):
        raise SopdError(
            f"the basis of '{letter}' has repeated words in its first column; code such groups as "
            "columns of 0 and 1"
        )
    found = label_places(labels, names)
    if found and -1 not in found:
        return design[found]
    if any(row not in (-1, place) for place, row in enumerate(found)):
        raise SopdError(
            f"the basis of '{letter}' has no row named {labels[found.index(-1)]!r}; name its "
            "rows as the tensor's are, or not at all"
        )
    return design


def _checked(letter: str, design: Array, problem: Problem) -> Array:
    sizes = problem.symmetry.sizes(problem.tensor.shape)
    if letter not in sizes:
        raise SopdError(
            f"--basis names '{letter}', which isn't in the symmetry '{problem.symmetry.spec}'; "
            "give one of its letters, or state --symmetry"
        )
    if len(design) != sizes[letter]:
        remedy = "transpose it" if design.shape[1] == sizes[letter] else "give one row per index"
        raise SopdError(
            f"the basis of '{letter}' has {len(design)} rows, but that mode has size "
            f"{sizes[letter]}; {remedy}"
        )
    return design


def _span(design: Array) -> Array:
    """(1, rank, size) orthonormal rows. Columns are scaled first, so their units don't matter."""
    peaks = np.abs(design).max(axis=0)
    rows = unit_rows((design / np.where(peaks > 0, peaks, 1)).T)
    _, values, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[None, values > values[0] * max(design.shape) * 10 * EPSILON]
