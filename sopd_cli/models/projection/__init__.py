"""New slices under a fitted model: their scores, with everything else fixed, and their residuals.

The result holds the fitted model's arrays with the free factor replaced, in the same order of
components, so that its scores stand beside the old ones.
"""

from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.gaps import name_slices, unobserved_warnings
from sopd_cli.models.problem import Problem, prepare, prepare_directed
from sopd_cli.models.projection.absences import with_all_rows
from sopd_cli.models.projection.doubts import settled
from sopd_cli.models.projection.matching import matched, with_free_mode
from sopd_cli.models.projection.scores import SCORERS
from sopd_cli.models.projection.settings import ProjectionSettings
from sopd_cli.models.residuals import relative_residuals, slice_squares
from sopd_cli.models.result import Result, model_module
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Monitor
from sopd_cli.solvers.journal import STATUS_NAMES
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.status import Status
from sopd_cli.tensors.asymmetry import LacksSymmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries, open_dense

__all__ = ["fit", "rebuild"]

SOURCE_MODEL = "projected_on"  # among the details
UNDETERMINED = "undetermined"  # among the arrays
KEPT_ARRAYS = ("core", "relations")
SCALE_IS_OPEN = (
    "A subject's scale depends on all its weights, so where one is undetermined the others are "
    "marked too; read only their ratios."
)
UNLISTED_DIFFERS = (
    "The model was fitted with --unlisted missing, but what this list leaves out was read as "
    "zeros. Give that option here too if those are gaps."
)


def fit(
    data: Data, settings: ProjectionSettings, monitor: Monitor, resume: Result | None
) -> Result:
    fitted, free = settings.fitted, settings.free
    assert free is not None
    if fitted.options.get("ignore_diagonal"):
        settings = replace(settings, ignore_diagonal=True)
    is_read_as_zeros = data.is_list and not data.unlisted_missing
    if is_read_as_zeros and fitted.options.get("unlisted") == "missing":
        data = replace(data, warnings=[*data.warnings, UNLISTED_DIFFERS])
    if fitted.model == "indscal":
        return _project_subjects(data, settings, monitor)
    data = with_free_mode(data, fitted, free)
    check_entries(data.entries)
    data = with_all_rows(data, fitted, free)
    fitted = matched(fitted, data, free)
    # Scores are comparable only if the diagonal counts as it did in the fit.
    if fitted.model == "dedicom":
        symmetry = parse_symmetry(fitted.symmetry)
        problem = prepare_directed(data, symmetry, settings.ignore_diagonal, doubt_diagonal=False)
    else:
        try:
            problem = prepare(
                data, replace(settings, symmetry=fitted.symmetry), doubt_diagonal=False
            )
        except LacksSymmetry as error:
            raise SopdError(f"{error.finding}, which the model has; add --symmetrize") from None
    return _project(problem, fitted, free, settings, monitor)


def rebuild(result: Result) -> Array:
    return model_module(result.details[SOURCE_MODEL]).rebuild(result)


def _project_subjects(data: Data, settings: ProjectionSettings, monitor: Monitor) -> Result:
    """New judgements are converted as those of the INDSCAL fit were."""
    from sopd_cli.models.indscal import add_subjects
    from sopd_cli.models.indscal.gaps import Gaps
    from sopd_cli.models.indscal.products import Judgements
    from sopd_cli.models.indscal.settings import IndscalSettings

    names = ("symmetry", "scalar_products", "squared", "unscaled")
    options: dict = {name: settings.fitted.options[name] for name in names}
    if data.entries.ndim == 2 or data.is_joined:
        data, options["symmetry"] = with_free_mode(data, settings.fitted, "k"), None
    own: dict = {"symmetrize": settings.symmetrize, "ignore_diagonal": settings.ignore_diagonal}
    converting = IndscalSettings(rank=1, resources=settings.resources, **options | own)
    judgements = Judgements(data, converting)
    fitted = matched(settings.fitted, Data(judgements.values, labels=judgements.labels), "k")
    if judgements.lacks_pairs:
        space = fitted.factors["i"] * (fitted.weights != 0)
        problem, _ = Gaps(judgements).filled_in(space.T[None])
    else:
        problem = prepare(judgements.products(), converting.as_cp(), doubt_diagonal=False)
    result = _project(problem, fitted, "k", settings, monitor)
    if UNDETERMINED in result.arrays and judgements.lacks_pairs and not converting.unscaled:
        marks = result.arrays[UNDETERMINED]
        result = _project(_at_unit_norms(problem, result), fitted, "k", settings, monitor)
        result.arrays[UNDETERMINED] = marks | marks.max(axis=1, keepdims=True)
        result.warnings.append(SCALE_IS_OPEN)
    add_subjects(result, fitted.arrays["space"].copy(), result.arrays["residuals"])
    return result


def _at_unit_norms(problem: Problem, result: Result) -> Problem:
    """Subjects with gaps were scaled by a model whose undetermined weights could be huge."""
    from sopd_cli.tensors.centred import CentredTensor

    tensor, space, weights = problem.given, np.nan_to_num(result.factors["i"]), result.scores("k")
    assert isinstance(tensor, CentredTensor)
    squares = np.vecdot(weights @ (space.T @ space) ** 2, weights)
    squares += slice_squares(result, tensor, 2)
    entries = tensor.as_stack() / np.sqrt(np.where(squares > 0, squares, 1))
    tensor = CentredTensor(open_dense(entries), tensor.mask)
    return problem._replace(tensor=tensor, given=tensor)


def _project(
    problem: Problem, fitted: Result, free: str, settings: Settings, monitor: Monitor
) -> Result:
    tensor = problem.given
    runner = Runner(Stopping(settings.tol, None, settings.max_iterations), settings.seed, monitor)
    runner.announce("project")
    with np.errstate(all="ignore"):
        scores = SCORERS[fitted.model](problem, fitted, free, runner)
    scores.values[(problem.unobserved or {}).get(free, [])] = np.nan
    code = Status.CONVERGED.code if scores.fit is None else scores.fit.status[0]
    status = str(STATUS_NAMES[code])
    result = Result(
        model="projection",
        symmetry=fitted.symmetry,
        shape=tensor.shape,
        factors={letter: own.copy() for letter, own in fitted.factors.items()},
        arrays={name: fitted.arrays[name].copy() for name in KEPT_ARRAYS if name in fitted.arrays},
        axes={name: fitted.axes[name] for name in KEPT_ARRAYS if name in fitted.axes},
        relative_error=0.0,
        status=status,
        iterations=sum(len(stage.errors) - 1 for stage in runner.stages),
        norm=float(tensor.norms[0] * tensor.units[0]),
        details={SOURCE_MODEL: fitted.model, "free": free},
        labels={name: [*own] for name, own in fitted.labels.items() if name != free}
        | problem.labels,
        warnings=_caveats(problem, fitted, free),
    )
    _place(result, fitted, free, scores.values)
    mode = fitted.symmetry.index(free)
    residuals, slices = slice_squares(result, tensor, mode), tensor.slice_energies(mode)[0]
    if tensor.has_gaps:
        errors = relative_residuals(residuals, slices)
        values, is_open = settled(problem, fitted, free, scores.values, errors)
        if is_open.any():
            _place(result, fitted, free, values)
            _mark(result, free, is_open)
            residuals = slice_squares(result, tensor, mode)
    result.arrays["residuals"] = relative_residuals(residuals, slices)
    result.axes["residuals"] = (free,)
    result.relative_error = float(np.sqrt(abs(residuals.sum())) / (tensor.norms[0] + TINY))
    row = {"relative_error": result.relative_error, "seconds": runner.seconds}
    result.convergence = _one_row(row | {"iteration": result.iterations, "stage": "project"})
    result.starts = _one_row(row | {"iterations": result.iterations, "status": status})
    return result


def _place(result: Result, fitted: Result, free: str, scores: Array) -> None:
    """Put the scores where the fitted model has its own."""
    if fitted.model == "dedicom":
        result.arrays["scales"], result.axes["scales"] = scores, (free, "component")
    elif fitted.weights is None:
        result.factors[free] = scores
    else:
        result.weights = np.hypot.reduce(np.nan_to_num(np.abs(scores)), axis=0)
        result.factors[free] = scores / np.where(result.weights > 0, result.weights, 1)


def _mark(result: Result, free: str, is_open: Array) -> None:
    """NaN would spread over a slice's whole model, and leave it no error to report."""
    result.arrays[UNDETERMINED] = is_open.astype(np.int8)
    result.axes[UNDETERMINED] = (free, "component" + f"_{free}" * ("core" in result.arrays))
    slices = name_slices(free, np.flatnonzero(is_open.any(axis=1)), result.labels)
    numbers = [str(number + 1) for number in np.flatnonzero(is_open.any(axis=0))]
    result.warnings.append(
        f"The gaps in {slices} leave scores of component{'s' * (len(numbers) > 1)} "
        f"{', '.join(numbers)} undetermined, so they are only the smallest that fit; leave out "
        f"those that `sopd export RESULT {UNDETERMINED}` marks."
    )


def _caveats(problem: Problem, fitted: Result, free: str) -> list[str]:
    """A gap in another mode is no fault here, since the model already has that row."""
    harmless = [text for letter, text in unobserved_warnings(problem).items() if letter != free]
    caveats = [text for text in problem.warnings if text not in harmless]
    if any(np.isnan(own).any() for letter, own in fitted.factors.items() if letter != free):
        caveats.append(
            "The model has rows that it couldn't estimate. New entries there don't affect the "
            "scores, and count in full towards the residuals."
        )
    return caveats


def _one_row(values: dict) -> dict[str, Array]:
    return {name: np.array([value]) for name, value in values.items()}
