"""The memory that a CP fit takes beside its tensor, which is checked before the fit begins.

It matters where the factors rival the tensor: at a rank above the sizes, with one very long mode,
or with few entries. The counts of copies are measured peaks.
"""

from math import prod

from sopd_cli.algebra.products import balanced_split
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.machine import SLIGHT_BYTES, array_room, require_memory
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import Problem
from sopd_cli.objectives.choice import largest_free
from sopd_cli.solvers.exchange import PROBES
from sopd_cli.solvers.secants import PAIR_ENTRIES
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import TALL_ABOVE

SQUARES, ALS_SQUARES = 22, 8  # rank × rank matrices
NARROWEST_HEAT = 3  # starts that advance together
ELIMINATED_COPIES = 6
POINT_COPIES, ALS_POINT_COPIES = 14, 6  # of the other factors
SECANT_COPIES = 16  # of those again, as far as `PAIR_ENTRIES` allows
PROBE_COPIES = 12
BOUNDED_COPIES = 5
FINISHED_COPIES = 3  # in the log, in the race's pool, and while that grows
FEWEST_STARTS = 10  # of a search, with its trials and swaps
SLIGHT_RACE = 20_000  # entries that grow with the longest mode, up to which no heat is too wide


def require_room(problem: Problem, rank: int, settings: CpSettings) -> None:
    tensor = problem.tensor
    searches = settings.method == "auto" and settings.starts != 1
    fits = NARROWEST_HEAT if searches and tensor.count == 1 else tensor.count
    entries = _factors(tensor, problem.symmetry, rank, settings, searches)
    if finished := _finished(problem, rank, settings):
        entries = max(entries, finished + _factors(tensor, problem.symmetry, rank, settings, False))
    if isinstance(settings.rank, tuple):  # the models of the other ranks
        entries += (sum(settings.rank) - rank) * sum(problem.symmetry.sizes(tensor.shape).values())
    entries *= tensor.count
    entries += fits * rank**2 * (ALS_SQUARES if settings.method == "als" else SQUARES)
    entries += _partials(tensor, rank, fits, entries)
    is_filled_in = tensor.observed is not None and isinstance(settings.rank, tuple | str)
    residual = max(tensor.residual_bytes, 8 * tensor.size * is_filled_in)  # to judge each rank
    needed = tensor.budget.held + residual + 8 * entries
    if needed > SLIGHT_BYTES and not tensor.is_on_card:
        what = f"a fit{' with gaps' * tensor.has_gaps} at rank {rank}"
        require_memory(needed, what, settings.resources.max_memory)


def within_memory(workspace: Workspace, tensor: Tensor, fits: int) -> int:
    """Fewer fits of `tensor` at once, where a long mode makes them outgrow the spare memory."""
    problem, rank, settings = workspace.problem, workspace.rank, workspace.settings
    if (
        rank * max(tensor.shape) * (rank if tensor.has_gaps else 1) <= SLIGHT_RACE
        or tensor.is_on_card
    ):
        return fits
    spare = array_room(settings.resources.max_memory) - problem.tensor.budget.held
    spare -= 8 * _finished(problem, rank, settings)
    entries = _factors(tensor, problem.symmetry, rank, settings, searches=False)
    return min(fits, max(spare // (8 * tensor.count * entries), 1))


def _finished(problem: Problem, rank: int, settings: CpSettings) -> int:
    """The entries of the starts that a race has behind it, where it runs on no core."""
    tensor, is_auto = problem.tensor, settings.method == "auto"
    starts = settings.starts or (FEWEST_STARTS if is_auto else 1)
    if starts == 1 or (is_auto and not (settings.nonnegative or tensor.has_gaps)):
        return 0
    return FINISHED_COPIES * starts * rank * sum(problem.symmetry.sizes(tensor.shape).values())


def _factors(
    tensor: Tensor, symmetry: Symmetry, rank: int, settings: CpSettings, searches: bool
) -> int:
    """The entries of all that grows with the rows of one fit's factors."""
    sizes = symmetry.sizes(tensor.shape)
    rows = sum(sizes.values())
    linear = largest_free(tensor, symmetry, settings.orthogonal)
    eliminated = rank * sizes.get(linear, 0)
    point = rank * rows - eliminated
    entries = ELIMINATED_COPIES * eliminated
    if settings.method == "als":
        entries += ALS_POINT_COPIES * point
    else:
        entries += POINT_COPIES * point + min(SECANT_COPIES * point, PAIR_ENTRIES)
    if tensor.has_gaps:  # every race imports this module, and a complete tensor needs neither
        from sopd_cli.objectives.incomplete import ROW_MATRIX_COPIES
        from sopd_cli.tensors.incomplete import IncompleteTensor

        if isinstance(tensor, IncompleteTensor) and tensor.mask.work:  # not just a diagonal
            by_row = max(ROW_MATRIX_COPIES * rank**2, PROBE_COPIES * PROBES * searches)
            return entries + rows * by_row
    if linear in settings.nonnegative:
        entries += BOUNDED_COPIES * eliminated
    if searches and (settings.nonnegative or tensor.has_gaps):
        return max(entries, rows * (PROBE_COPIES * PROBES + 2 * rank))
    return entries


def _partials(tensor: Tensor, rank: int, fits: int, others: int) -> int:
    """The entries of two partial products, where no mode can be compressed."""
    if not tensor.is_array or rank < max(tensor.shape):
        return 0
    left = prod(tensor.shape[: balanced_split(tensor.shape)])
    whole = 2 * fits * rank * (left + tensor.size // left)
    # Those of a large tensor go in parts, which leave half of the spare memory to the `others`.
    return min(whole, max(2 * TALL_ABOVE, others)) if tensor.size > TALL_ABOVE else whole
