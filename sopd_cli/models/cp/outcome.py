"""From the best fits to a result whose error is that of exactly its arrays, and back."""

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, ERROR_DIGITS, TINY, Array, Factors
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import Symmetry, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.cp.canonical import canonical
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS, rows_by_mode
from sopd_cli.solvers.journal import STATUS_NAMES
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.stopping import EXACT
from sopd_cli.status import DEGENERATE_SIZE, Status


def build(problem: Problem, best: Fits, each: bool, nonnegative: str = "") -> Result:
    tensor, symmetry = problem.tensor, problem.symmetry
    weights, factors = canonical(symmetry, best.factors, nonnegative)
    errors = _true_errors(problem, weights, factors, best.error)
    model_sizes = np.sqrt(np.abs(1 - errors**2))  # the residual is orthogonal to the model
    caveats, size = _zeroed(weights) if nonnegative else [], 1.0
    if tensor.has_gaps:
        from sopd_cli.models import gaps

        norm, rank = _norm(symmetry, weights, factors), len(weights[0])
        size = gaps.oversize(problem, norm / tensor.coverage**0.5, errors[0])
        model_sizes = np.fmax(model_sizes, norm / max(size, 1))
        spare = problem.given.distinct_count(symmetry) - _free_numbers(problem, rank)
        caveats += gaps.caveats(problem, dict.fromkeys(factors, rank), spare, size)
    is_degenerate = np.abs(weights[:, 0]) > DEGENERATE_SIZE * model_sizes + 1e-6
    is_degenerate |= size > DEGENERATE_SIZE
    statuses = STATUS_NAMES[np.where(is_degenerate, Status.DEGENERATE.code, best.status)]
    weights = weights * (_scales(problem) * tensor.units)[:, None]
    norms = problem.given.norms * problem.given.units
    if np.isinf(weights).any() or np.isinf(norms).any():
        raise SopdError("the tensor's norm or weights exceed the range of float64; scale it down")
    member = slice(None) if each else 0
    columns = {letter: np.ascontiguousarray(rows.mT[member]) for letter, rows in factors.items()}
    return Result(
        model="cp",
        symmetry=symmetry.spec,
        shape=tensor.shape,
        weights=weights[member],
        factors=problem.blank_unobserved(columns),
        relative_error=errors if each else float(errors[0]),
        status=statuses if each else str(statuses[0]),
        norm=norms if each else float(norms[0]),
        labels=problem.labels,
        warnings=problem.warnings + caveats,
    )


def _scales(problem: Problem) -> Array:
    """The unit of the solvers' models: the norm, extended over any gaps."""
    return problem.tensor.norms / problem.tensor.coverage**0.5


def _zeroed(weights: Array) -> list[str]:
    if not (count := int((weights == 0).sum())):
        return []
    return [
        f"--nonnegative left {count} of the {weights.shape[1]} components at weight 0, so their "
        "columns mean nothing; lower --rank, or check that the data suits the constraint."
    ]


def _norm(symmetry: Symmetry, weights: Array, factors: Factors) -> float:
    """Of a single model."""
    gram = np.prod([factors[name][0] @ factors[name][0].T for name in symmetry.spec], axis=0)
    return float(np.sqrt(abs(weights[0] @ gram @ weights[0])))


def _free_numbers(problem: Problem, rank: int) -> float:
    spans = {letter: basis.shape[1] for letter, basis in (problem.bases or {}).items()}
    return problem.symmetry.free_numbers(problem.observed_sizes | spans, rank)


def _true_errors(problem: Problem, weights: Array, factors: Factors, known: Array) -> Array:
    """The solver's own figures where rounding can't have touched them, which saves a pass."""
    rounding = EPSILON * (1 + np.vecdot(weights, weights))
    # A figure this small can only have come from the residual itself.
    is_direct = (known > 0) & (known < EXACT) & (rounding < 100 * EPSILON)
    if problem.given is problem.tensor and (is_direct | (rounding < ERROR_DIGITS * known**2)).all():
        return known
    scaled = (weights * _scales(problem)[:, None])[..., None]
    rows = rows_by_mode(problem.symmetry, factors | {WEIGHTS: scaled})
    return np.sqrt(problem.given.residual_squares(rows)) / (problem.given.norms + TINY)


def padded(result: Result, rank: int) -> Result:
    """The same model with more components, of weight zero."""
    assert result.weights is not None
    needed = result.weights.shape[-1]
    repeated = np.minimum(np.arange(rank), needed - 1)
    result.weights = np.where(np.arange(rank) < needed, result.weights[..., repeated], 0.0)
    result.factors = {letter: columns[..., repeated] for letter, columns in result.factors.items()}
    result.warnings.append(
        f"No tensor of this shape and symmetry needs more than {needed} components, so the rest "
        "have weight 0; lower --rank."
    )
    return result


def model_rows(result: Result) -> Factors:
    """A result's factors and weights in the solvers' layout, with one fit per tensor."""
    assert result.weights is not None
    rank = result.weights.shape[-1]
    rows = {
        letter: columns.reshape(-1, *columns.shape[-2:]).mT
        for letter, columns in result.factors.items()
    }
    return rows | {WEIGHTS: result.weights.reshape(-1, rank, 1)}


def rebuild(result: Result) -> Array:
    stack = expand(rows_by_mode(parse_symmetry(result.symmetry), model_rows(result)))
    return stack if result.each else stack[0]
