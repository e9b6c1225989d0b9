"""What any model owes to a tensor with gaps: a sound symmetry, and no guess passed off as a fit."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import MemoryShortage, SopdError
from sopd_cli.models.problem import Problem, prepare
from sopd_cli.models.settings import Settings
from sopd_cli.solvers.stopping import EXACT
from sopd_cli.status import DEGENERATE_SIZE
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.islands import parted_letters

NAMED_SLICES = 10
SAMPLED_TENSORS = 15
OVERSIZED, FAIR_SIZE = 2.0, 100.0


def account_for_gaps(problem: Problem, is_measured: bool) -> Problem:
    """The problem with its mask made symmetric too, and its unobserved slices named."""
    given, symmetry = problem.given, problem.symmetry
    assert isinstance(given, IncompleteTensor)
    if is_measured and (pair := given.unpaired_modes(symmetry)):
        raise SopdError(
            f"no nonzero entry is observed together with its mirror in modes {pair[0] + 1} and "
            f"{pair[1] + 1}, so the symmetry can't be measured; give --symmetry, such as "
            f"{symmetry.spec} or {symmetry.untied().spec}"
        )
    tensor = given.symmetrized(symmetry) if problem.tensor is given else problem.tensor
    return name_unobserved(problem._replace(tensor=tensor))


def name_unobserved(problem: Problem) -> Problem:
    """The problem with the rows, and a warning, for slices in which nothing is observed."""
    unobserved = {
        letter: rows
        for letter, modes in problem.symmetry.modes.items()
        if len(rows := np.flatnonzero(problem.tensor.observed_by_slice(modes) == 0))
    }
    problem = problem._replace(unobserved=unobserved)
    return problem._replace(warnings=[*problem.warnings, *unobserved_warnings(problem).values()])


def unobserved_warnings(problem: Problem) -> dict[str, str]:
    """By letter."""
    return {
        letter: f"Nothing is observed in {name_slices(letter, rows, problem.labels)}, so the "
        "factor is NaN there."
        for letter, rows in (problem.unobserved or {}).items()
    }


def commonest_symmetry(data: Data, settings: Settings) -> Symmetry:
    """The measured spec of most of a sample of a stack's tensors, each with its own gaps."""
    count, found = len(data.entries), []
    alone = replace(settings, each=False)
    for member in range(0, count, max(count // SAMPLED_TENSORS, 1)):
        try:
            own = data.member(member, settings.resources.max_memory)
            found.append(prepare(own, alone).symmetry)
        except MemoryShortage:
            raise  # the tensors that remain would be no fair sample
        except SopdError as error:
            failure = error
    if not found:
        raise failure
    return Counter(found).most_common(1)[0][0]


def oversize(problem: Problem, norm: float, error: float) -> float:
    """A model's norm, given in units of the tensor's, over what its observed part suggests.

    A model that runs away gains only as it grows, so an exact one of fair size counts as 1.
    """
    size = norm * np.sqrt(problem.given.coverage / (abs(1 - error**2) + 1e-12))
    return 1.0 if error < 2 * EXACT and size < FAIR_SIZE else size


def caveats(problem: Problem, ranks: dict[str, int], spare: float, size: float) -> list[str]:
    """Why a fit's values in the gaps can't be trusted.

    `spare` counts the observed entries beyond its free numbers, and `size` is its `oversize`.
    """
    if spare < 0:
        return [
            "The model has more free numbers than there are observed entries, so its error says "
            "nothing and its values in the gaps are arbitrary; lower --rank."
        ]
    warnings = _underdetermined(problem, ranks) + _parted(problem)
    if OVERSIZED < size <= DEGENERATE_SIZE:
        warnings.append(
            "The model is over twice as large as the observed entries suggest, so most of it lies "
            "in the gaps; unless you expect that, lower --rank."
        )
    return warnings


def _underdetermined(problem: Problem, ranks: dict[str, int]) -> list[str]:
    """Name the slices that hold something, but fewer entries than their row has unknowns."""
    warnings = []
    for letter, modes in problem.symmetry.modes.items():
        if letter in (problem.bases or {}):
            continue  # its rows borrow from each other
        counts = problem.given.observed_by_slice(modes)
        if len(rows := np.flatnonzero((counts > 0) & (counts < ranks[letter]))):
            warnings.append(
                f"Fewer entries than the rank are observed in "
                f"{name_slices(letter, rows, problem.labels)}, so other values of the factor fit "
                "as well there."
            )
    return warnings


def _parted(problem: Problem) -> list[str]:
    assert isinstance(problem.tensor, IncompleteTensor)
    mask, designed = problem.tensor.mask, set(problem.bases or ())
    for pair in parted_letters(mask, problem.symmetry) if mask.is_entrywise else ():
        if designed.isdisjoint(pair):
            modes = f"'{pair[0]}'" + f" and '{pair[1]}'" * (pair[0] != pair[1])
            return [
                f"In {modes}, the observed entries form blocks that nothing connects, so their "
                "relative scales and the gaps between them are arbitrary; fit each block alone."
            ]
    return []


def name_slices(letter: str, rows: Array, labels: dict[str, list[str]]) -> str:
    """Such as `slices 3, 7 of 'k' (counting from 1)`."""
    names = [
        repr(labels[letter][n]) if letter in labels else str(n + 1) for n in rows[:NAMED_SLICES]
    ]
    rest = f" and {len(rows) - len(names)} more" if len(rows) > len(names) else ""
    origin = "" if letter in labels else " (counting from 1)"
    return f"slice{'s' * (len(rows) > 1)} {', '.join(names)}{rest} of '{letter}'{origin}"
