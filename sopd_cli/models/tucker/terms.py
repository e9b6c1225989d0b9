"""A start from a CP model, where a mode's singular values are too flat to choose by.

Many components of like weight, or a few that noise nearly hides, give every unfolding a flat
spectrum. Its leading vectors then mix them, differently in each mode, and no compression holds
those that belong together. Rank-one terms keep their modes together, and the CP search finds them
on the whole tensor. Their spans are a Tucker start that is at least as good.
"""

import numpy as np

from sopd_cli.algebra.arrays import Factors
from sopd_cli.algebra.multilinear import singular_rows
from sopd_cli.models.cp import auto
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import Problem
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import TuckerObjective
from sopd_cli.solvers.probes import as_terms
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping

ROUGH = Stopping(1e-5, None, max_iterations=60)
FILLER = 1e-3  # of the weakest term: the weight of the rows that make up a higher rank


def spanned_by_terms(
    whole: TuckerObjective, filler: Factors, settings: TuckerSettings, runner: Runner
) -> Factors:
    rank = whole.second_rank
    problem = Problem(whole.tensor, whole.tensor, whole.symmetry, {}, [])
    own = CpSettings(rank=rank, resources=settings.resources)
    workspace = Workspace(problem, rank, own, runner.aside(ROUGH), {})
    rows, weights = as_terms(workspace.whole, auto.plan(workspace, "auto").factors)
    weights, least = weights[..., None], FILLER * np.abs(weights).min()
    return {
        letter: singular_rows(np.hstack([weights * rows[letter], least * filler[letter]]).mT, count)
        for letter, count in whole.ranks.items()
    }
