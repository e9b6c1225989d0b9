"""The error on entries that a fit hasn't seen. An entry is hidden together with its mirrors."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.analysis.ranks.sweep import Sweep
from sopd_cli.errors import MemoryShortage, SopdError
from sopd_cli.models.problem import prepare
from sopd_cli.models.relay import Relay
from sopd_cli.monitor import Progress
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.site import Site

HIDDEN_SHARE = 0.1
FEWEST_HIDDEN = 30
LARGEST = 2_000_000  # entries; a fit with gaps costs many times one without
LOOSE_TOL = 1e-5


def held_out_errors(sweep: Sweep, ranks: Iterable[int], chosen: int) -> dict[int, float]:
    """By rank, from new fits that owe nothing to those of all entries. Empty where it can't be.

    These errors can only lower the choice, so the ranks beyond the `chosen` one are scouted.
    """
    problem, settings, monitor = sweep.problem, sweep.settings, sweep.monitor
    tensor, spec = problem.given, problem.symmetry.spec
    if tensor.size > LARGEST or (tensor.coverage < 1 and tensor.observed is None):
        return {}
    observed = np.True_ if tensor.observed is None else tensor.observed
    hidden = observed & _draw_hidden(problem.symmetry, tensor.shape, settings.seed)
    entries = tensor.as_stack()[0]
    if hidden.sum() < FEWEST_HIDDEN or not entries[hidden].any():
        return {}
    settings = replace(
        settings,
        symmetry=spec,
        symmetrize=True,
        ignore_diagonal=False,
        method="auto",
        init="auto",
        starts=None,
        tol=LOOSE_TOL,
        target_error=None,
    )
    errors, site = {}, Site(settings.resources.max_memory, held=tensor.budget.held)
    try:
        training = prepare(Data(entries, observed & ~hidden, site=site), settings)
        training = training._replace(labels=problem.labels)  # by which a basis is matched
        aside = Sweep(training, settings, Relay(monitor, progress=_labelled))
        for rank in ranks:
            model = aside.fit(rank, may_scout=rank > chosen)
            misses = np.nan_to_num(model.to_tensor()[hidden]) - entries[hidden]
            errors[rank] = float(np.linalg.norm(misses) / np.linalg.norm(entries[hidden]))
    except SopdError as error:  # or else a constraint that can't be fitted with gaps
        if isinstance(error, MemoryShortage):
            sweep.warnings.append(f"The rank was chosen without held-out entries: {error}.")
        return {}
    return errors


def _draw_hidden(symmetry: Symmetry, shape: tuple[int, ...], seed: int) -> Array:
    indices = np.indices(shape, np.int32)
    for modes in symmetry.modes.values():
        indices[list(modes)] = np.sort(indices[list(modes)], axis=0)
    return (np.random.default_rng([seed, 2]).random(shape) < HIDDEN_SHARE)[tuple(indices)]


def _labelled(progress: Progress) -> Progress:
    return progress._replace(stage=f"{progress.stage.partition(':')[0]}: held-out entries")
