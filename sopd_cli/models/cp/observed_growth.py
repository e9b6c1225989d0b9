"""One rank of a sweep with gaps or bounds: `growth` for the search on the observed entries.

Each of the strongest terms of the parent's residual makes one start. If that residual is noise,
nothing else races. Otherwise the usual first start and a few random ones join the heat, and two
starts must agree on the best optimum.

That heat is short and rough, so it decides only where the new component gains, and no model has
components that cancel. Wherever doubt remains, the search of a separate fit runs as well. On a
large tensor that search races on a stand-in, so there it alone looks for signal.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sopd_cli.algebra.arrays import TINY, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.ladder import ONLY, extended
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.cp.search import Search, in_race
from sopd_cli.models.result import Result
from sopd_cli.solvers import exchange
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms
from sopd_cli.solvers.racing import Heat, count_at_best, for_rough_heat
from sopd_cli.status import Status

if TYPE_CHECKING:
    from sopd_cli.models.cp.observed import ObservedSearch

PROBES, POWER_STEPS = 48, 12
NOISE_SPREAD = 2.5  # so many probes find a stronger term of noise than a few do
BLURRED = 0.2  # the share of noise in its best term, above which signal looks the same
INTO_NOISE, INTO_SIGNAL, FRESH = 10, 4, 4  # starts, where a heat is cheap
NARROW = 3  # starts that a heat affords, below which a search on a stand-in is the cheaper one
LEAST_GAIN = 0.01  # of the best term of noise


def scout(search: ObservedSearch, parent: Result) -> Fits:
    """The parent with its residual's strongest term, refined."""
    starts, _ = _offspring(search, parent, exchange.PROBES, exchange.POWER_STEPS)
    return search.refine(search.runner.enter(take(starts, np.s_[:1])))


def grow(search: ObservedSearch, parent: Result, search_afresh: Callable[[], Fits]) -> Fits:
    width, before = search.effort().widest_heat, parent.relative_error**2
    share = exchange.noise_share(search.tensor, search.objective.symmetry)
    lacks_signal = exchange.NOISE_MARGIN * share * before < _weakest(search, parent) < before
    if width < NARROW and lacks_signal:  # most likely, so probes would be wasted
        return search_afresh()
    probes = min(max(3 * width, exchange.PROBES), PROBES)
    steps = min(max(width, exchange.POWER_STEPS), POWER_STEPS)
    starts, offered = _offspring(search, parent, probes, steps)
    is_plain = share < BLURRED and parent.status != Status.DEGENERATE and not search.hides_optima
    is_noise = is_plain and offered <= NOISE_SPREAD * share * before
    if width < NARROW and not is_noise:
        return search_afresh()
    search.choose_racer(parent.relative_error)
    if is_noise:
        pool = _heat(search, take(starts, np.s_[: min(width, INTO_NOISE)]))
    else:
        pool = _open_heat(search, take(starts, np.s_[: min(width // 2, INTO_SIGNAL)]), width)
    best = search.refine(pool.best())
    gains = best.error[0] ** 2 < before * (1 - LEAST_GAIN * min(share, BLURRED))
    is_sound = gains and search.scrutiny.is_bounded(best).all()
    if search.has_arrived(best) or (is_sound and (is_noise or count_at_best(pool) > 1)):
        return best
    rival = search_afresh()  # its weights may stand apart from its factors, so it can't be joined
    return best if best.loss[0] <= rival.loss[0] else rival


def _weakest(search: ObservedSearch, parent: Result) -> float:
    """The squared size of its least component, relative to the tensor's."""
    assert parent.weights is not None
    return search.tensor.coverage * float(np.abs(parent.weights).min() / (parent.norm + TINY)) ** 2


def _offspring(
    search: ObservedSearch, parent: Result, probes: int, steps: int
) -> tuple[Factors, float]:
    """Starts, with the strongest term first, and what that explains."""
    objective, random = search.objective, search.runner.random("grow", search.rank - 1)
    rows = {name: np.nan_to_num(own) for name, own in model_rows(parent).items()}
    model = objective.factors(objective.evaluate(rows, slope=False))
    terms, offered = search.scrutiny.terms(model, random, steps, probes)
    rows = as_terms(objective, model).rows
    return extended({name: rows[name][0] for name in objective.letters}, take(terms, 0)), offered[0]


def _heat(search: ObservedSearch, starts: Factors) -> Fits:
    """Without the ridge for scarce entries, which would undo the parent."""
    stopping = for_rough_heat(in_race(search.runner.stopping))
    return Search.descend(search, search.runner.enter(starts), stopping)


def _open_heat(search: ObservedSearch, grown: Factors, width: int) -> Fits:
    stopping, first = for_rough_heat(in_race(search.runner.stopping)), search.opening("auto")
    heat = Heat(0, min(width // 3, FRESH), ONLY, stopping, np.full(1, np.inf))
    fresh = join({name: first[name] for name in grown}, search.draw(heat, "auto"))
    if not search.is_scarce:
        return _heat(search, join(grown, fresh))
    return join(_heat(search, grown), search.descend(search.runner.enter(fresh), stopping))
