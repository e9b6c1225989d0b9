"""The memory that a CP fit takes beside its tensor, which is checked before the fit begins.

It matters where the factors rival the tensor: at a rank above the sizes, with one very long mode,
or with few entries. The counts of copies are measured peaks.
"""

from math import prod

from sopd_cli.algebra.products import balanced_split
from sopd_cli.machine import SLIGHT_BYTES, require_memory
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.objectives.choice import largest_free
from sopd_cli.objectives.incomplete import ROW_MATRIX_COPIES
from sopd_cli.solvers.exchange import PROBES
from sopd_cli.solvers.secants import PAIR_ENTRIES
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import TALL_ABOVE
from sopd_cli.tensors.incomplete import IncompleteTensor

SQUARES, ALS_SQUARES = 22, 8  # rank × rank matrices
NARROWEST_HEAT = 3  # starts that advance together
ELIMINATED_COPIES = 6
POINT_COPIES, ALS_POINT_COPIES = 14, 6  # of the other factors
SECANT_COPIES = 16  # of those again, as far as `PAIR_ENTRIES` allows
PROBE_COPIES = 12


def require_room(problem: Problem, rank: int, settings: CpSettings) -> None:
    tensor = problem.tensor
    races = settings.method == "auto" and settings.starts != 1 and tensor.count == 1
    fits = NARROWEST_HEAT if races else tensor.count
    entries = tensor.count * _factors(problem, rank, settings)
    entries += fits * rank**2 * (ALS_SQUARES if settings.method == "als" else SQUARES)
    entries += _partials(tensor, rank, fits, entries)
    is_filled_in = tensor.observed is not None and isinstance(settings.rank, tuple | str)
    residual = max(tensor.residual_bytes, 8 * tensor.size * is_filled_in)  # to judge each rank
    needed = tensor.budget.held + residual + 8 * entries
    if needed > SLIGHT_BYTES and not tensor.is_on_card:
        what = f"a fit{' with gaps' * tensor.has_gaps} at rank {rank}"
        require_memory(needed, what, settings.resources.max_memory)


def _factors(problem: Problem, rank: int, settings: CpSettings) -> int:
    """The entries of all that grows with the rows of the factors."""
    tensor, sizes = problem.tensor, problem.symmetry.sizes(problem.tensor.shape)
    rows = sum(sizes.values())
    eliminated = rank * sizes.get(largest_free(tensor, problem.symmetry, settings.orthogonal), 0)
    point = rank * rows - eliminated
    entries = ELIMINATED_COPIES * eliminated
    if settings.method == "als":
        entries += ALS_POINT_COPIES * point
    else:
        entries += POINT_COPIES * point + min(SECANT_COPIES * point, PAIR_ENTRIES)
    if isinstance(tensor, IncompleteTensor) and tensor.mask.work:  # not just a diagonal
        entries += rows * max(ROW_MATRIX_COPIES * rank**2, PROBE_COPIES * PROBES)
    elif settings.method == "auto" and (settings.nonnegative or tensor.has_gaps):
        entries = max(entries, rows * (PROBE_COPIES * PROBES + 2 * rank))
    earlier_ranks = sum(settings.rank) - rank if isinstance(settings.rank, tuple) else 0
    return entries + earlier_ranks * rows


def _partials(tensor: Tensor, rank: int, fits: int, others: int) -> int:
    """The entries of two partial products, where no mode can be compressed."""
    if not tensor.is_array or rank < max(tensor.shape):
        return 0
    left = prod(tensor.shape[: balanced_split(tensor.shape)])
    whole = 2 * fits * rank * (left + tensor.size // left)
    # Those of a large tensor go in parts, which leave half of the spare memory to the `others`.
    return min(whole, max(2 * TALL_ABOVE, others)) if tensor.size > TALL_ABOVE else whole
