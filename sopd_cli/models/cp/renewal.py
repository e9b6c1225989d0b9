"""The search by probes of the whole tensor, for what a race on a core can't find.

Components that fit noise, or true ones that it nearly hides, lie outside any core and have tiny
basins. Many power steps on the residual find them far sooner than a race does. So the components
that stand above the noise are fitted again by themselves, undisturbed by the rest, and the best
terms of their residual fill up the rank. Weak ones then give way to better terms while that gains.
"""

import numpy as np

from sopd_cli.algebra.trees import join
from sopd_cli.models.cp.arena import Arena, Doubt
from sopd_cli.solvers.exchange import exchanged
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import Terms, as_terms, own_energies, remainders
from sopd_cli.solvers.racing import PATIENCE

PROBES = 48
NOISE_STEPS, SIGNAL_STEPS = 20, 8  # to the top of a term of noise, and of one that stands out
TURNS = 4
EDGE = 0.95  # of a component's worth, from which a term is tried, since refinement adds to it
# In units of the best term of noise: a gain worth another turn, and a component that is safe.
LEAST_GAIN, OUT_OF_REACH = 0.15, 5.0


def renew(whole: Arena, fit: Fits, doubt: Doubt) -> Fits:
    """A single tensor's fit, or a better one."""
    objective, rank = whole.objective, whole.workspace.rank
    steps = NOISE_STEPS if doubt.is_noise or doubt.needed < rank else SIGNAL_STEPS
    if doubt.needed < rank:
        fit = join(fit, _regrown(whole, max(doubt.needed, 1))).best()
    for turn in range(1, TURNS + 1):
        model = as_terms(objective, fit.factors)
        energies = own_energies(objective, model)
        if doubt.is_noise and energies.min() > OUT_OF_REACH * whole.noise_share * fit.loss[0] ** 2:
            break
        newcomers = _probe(whole, model, turn, steps)
        count = int((EDGE * np.sort(energies) < newcomers.weights[:, :rank] ** 2).sum())
        if not count:
            break
        # Terms of signal interact, so their worths are rough, and fewer exchanges may do better.
        counts = [count] if doubt.is_noise else sorted({1, (count + 1) // 2, count})
        starts = join(*(exchanged(model, energies, newcomers.rows, own) for own in counts))
        rival = whole.descend(whole.runner.enter(starts), PATIENCE).best()
        gain = 1 - (rival.loss[0] / fit.loss[0]) ** 2
        fit = join(fit, rival).best()
        if not gain > LEAST_GAIN * whole.noise_share:
            break
    return fit


def _regrown(whole: Arena, needed: int) -> Fits:
    lesser = whole.workspace.lesser(needed)
    core = Arena(lesser, lesser.core)
    base, _ = core.exchange(core.descend(core.open("auto")))
    if core.is_core:
        base = Arena(lesser, lesser.whole).descend(core.lifted(base))
    model = as_terms(whole.objective, base.factors)
    newcomers, spare = _probe(whole, model, 0, NOISE_STEPS).rows, whole.workspace.rank - needed
    factors = {
        letter: np.hstack([rows, newcomers[letter][:, :spare]])
        for letter, rows in model.rows.items()
    }
    return whole.descend(whole.runner.enter(factors))


def _probe(whole: Arena, model: Terms, turn: int, steps: int) -> Terms:
    """The residual's terms, with the best way to split each component among them."""
    spare = whole.workspace.rank - model.weights.size
    probes = max(whole.affordable(PROBES), 2 * spare)
    random = whole.runner.random("renew", turn)
    return remainders(whole.objective, model, random, probes, steps, splits=True)
