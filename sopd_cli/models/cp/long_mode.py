"""The default plan on the stand-in for a tensor with one very long mode (`tensors.long_mode`).

The long factor is the one that the objective eliminates. So every stage runs on the stand-in, and
a single evaluation on the tensor then supplies that factor and the error.
"""

from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import Problem
from sopd_cli.objectives.complete import GRAM_FLOOR, CompleteObjective
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.long_mode import shortened

# The stand-in must cost no more than a fit that needs no search: its Gram matrix limits the width
# of the unfolding, and its eigenvectors ask for a length that grows as the width's square.
WIDEST, LENGTH = 256, 8
SLIGHT = 50_000  # entries, up to which calls cost more than passes


def shortened_where_it_pays(workspace: Workspace) -> Workspace:
    tensor, length = workspace.tensor, max(workspace.tensor.shape)
    width = tensor.size // length
    is_long = width <= WIDEST and length >= max(LENGTH * width, width**2 // LENGTH)
    is_large_array = tensor.is_array and tensor.count == 1 and tensor.size > SLIGHT
    stays_longest = width > sorted(tensor.shape)[-2]  # so that the same factor is eliminated
    if not (is_long and is_large_array and stays_longest):
        return workspace
    short = tensor.short = tensor.short or shortened(tensor)
    energies = short.slice_energies(tensor.shape.index(length))[0]
    if not energies[workspace.rank :].sum() > GRAM_FLOOR * energies.sum():  # may fit exactly
        return workspace
    problem = workspace.problem._replace(tensor=short)
    return Workspace(
        problem, workspace.rank, workspace.settings, workspace.runner, workspace.details
    )


def completed(problem: Problem, ridge: float, fit: Fits) -> Fits:
    """A fit of the tensor, from one of either it or its stand-in."""
    sizes = problem.symmetry.sizes(problem.tensor.shape)
    if all(fit.factors[letter].shape[-1] == size for letter, size in sizes.items()):
        return fit
    whole = CompleteObjective(problem.tensor, problem.symmetry, ridge)
    at = whole.evaluate(whole.unit_point(fit.factors), slope=False)
    return fit._replace(factors=whole.factors(at), error=at.error)
