"""The HOSVD of any tensor, at given ranks or at the smallest that meet a target error.

A tensor that is small, or whose modes hardly shrink, is truncated exactly. Any other is sketched
with a few spare vectors per letter, and the sketch's core is truncated. As the start of an
iteration, the HOSVD needs less accuracy, so power steps and samples replace its eigenproblems.

To meet a target, the sketch doubles until its own error does. In the core's HOSVD basis, leaving
out trailing slices adds exactly their energy to the squared error. Running sums give that energy
for every choice of ranks at once, and the choice that stores the fewest numbers wins.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors, inner, row_norms
from sopd_cli.algebra.multilinear import (
    ROUGH_SINE,
    fibres,
    mode_product,
    on_modes,
    power_step,
    rough_rows,
    sampled_fibres,
    singular_rows,
)
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.machine import require_memory
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.solvers.hooi import exact_rows, sweep, truncate
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.base import Tensor, rows_but
from sopd_cli.tensors.compression import SKETCH_ABOVE, compress, copy_limit
from sopd_cli.tensors.partial import Partial

SPARE_VECTORS = 4
SAMPLE_FIBRES = 60  # per unit of rank
AMPLE_FIBRES = 20_000  # however large the tensor
# Shares of the tensor: a sample this large usually spares a pass, and one beyond that doesn't pay.
LEAST_SAMPLED, MOST_SAMPLED = 0.05, 0.2
SLIGHT_SAMPLE = 16_000  # entries, which cost no more than the calls that handle them
SLIGHT_SHARE = 0.15  # of the tensor, for which there is always memory
START_GAP = 0.3  # a ratio of singular values in a sketch, which chance doesn't reach
SETTLED_SINE = 2e-4  # a bound on the angle of rows that a sweep needn't revisit
TALL_RATIO = 100  # of one mode to all others, from which a sweep's Y can rival the tensor
POWER_GAIN = 0.01  # of the squared error
FIRST_SKETCH = 16
FULL_CORE = 20  # times a core's entries, up to which a tensor is as well taken at its full ranks
CORE_COPIES = 5  # that choosing the ranks holds at once
BASIS_COPIES = 2.2  # of a long mode's basis, while it is found
ROUNDING = 1e-15  # kept between the chosen error and the target


def is_direct(objective: TuckerObjective) -> bool:
    """Whether exact Gram matrices cost less than a sketch."""
    tensor, sizes = objective.tensor, objective.sizes
    if not tensor.is_array or tensor.size <= SKETCH_ABOVE:
        return tensor.is_array
    shrinks_much = any(sizes[letter] > 4 * rank for letter, rank in objective.ranks.items())
    return not shrinks_much and tensor.size <= copy_limit(tensor)


class Start(NamedTuple):
    factors: Factors
    is_settled: bool = False  # whether the lead letter is the best one for the others
    is_clear: bool = False  # whether wide gaps in the spectra leave no doubt about the optimum


def quick_start(objective: TuckerObjective, runner: Runner) -> Start:
    """Factors to iterate from. The first iteration serves as the sketch's power step."""
    if objective.tensor.streamed or (objective.symmetry.order == 2 and is_direct(objective)):
        return Start(hosvd(objective, runner))
    runner.announce("hosvd")
    if start := _from_sample(objective):
        return start
    if is_direct(objective):
        symmetry, ranks = objective.symmetry, _by_size(objective)
        is_settled = not symmetry.shared and [*ranks][-1] == objective.turns[-1]
        sines = {objective.turns[-1]: SETTLED_SINE} if is_settled else {}
        is_clear = not symmetry.shared  # a hub leads the spectrum, but has no link with itself

        def choose(letter: str, matrices: Array, count: int) -> Array:
            nonlocal is_clear
            rows, has_gap = rough_rows(matrices, count, sines.get(letter, ROUGH_SINE))
            is_clear &= has_gap
            return rows

        model = truncate(objective.tensor.as_stack(), symmetry, ranks, choose)
        return Start(model, is_settled, is_clear)
    factors = _gaussian(_with_spares(objective), runner)
    turns = objective.turns if objective.symmetry.shared else objective.turns[:-1]
    factors, is_clear = _found(objective, factors, turns, objective.project)
    if not is_clear:  # the sketch has chosen among near equals by chance, and HOOI would keep them
        return Start(hosvd(objective, runner))
    return Start(factors if objective.symmetry.shared else _with_lead(objective, factors))


def _from_sample(objective: TuckerObjective) -> Start | None:
    """The HOSVD in one pass, for which samples of fibres stand in for the large unfoldings.

    A sample can miss a part of the tensor for good. So this start counts only if it leaves less
    than the weakest of its own directions, which proves that it has missed no stronger one.
    """
    tensor, symmetry, (first, *others) = objective.tensor, objective.symmetry, objective.turns
    rank, modes = objective.ranks[first], symmetry.modes[first]
    is_wide = SAMPLE_FIBRES * rank * objective.sizes[first] <= MOST_SAMPLED * tensor.size
    share = (rank / objective.sizes[first]) ** len(modes)  # of the tensor, which the pass leaves
    is_held = share <= SLIGHT_SHARE or share * tensor.size <= tensor.held_entries
    if not (is_wide and is_held and tensor.is_array and tensor.count == 1):
        return None
    stack, entries = tensor.as_stack(), max(int(LEAST_SAMPLED * tensor.size), SLIGHT_SAMPLE)
    sample = _sample(stack, modes[-1], rank, entries)
    rows, _ = rough_rows(sample, rank)
    if not _dominates(rows @ sample, inner(sample.mT, sample.mT), [0]):
        return None

    def choose(letter: str, matrices: Array, count: int) -> Array:
        if letter == objective.turns[-1]:
            return rough_rows(matrices, count, SETTLED_SINE)[0]
        return rough_rows(_sample(matrices, 0, count, entries), count)[0]

    ranks = {letter: objective.ranks[letter] for letter in others}
    if modes == (symmetry.order - 1,) and stack.flags.c_contiguous:  # then no unfolding is a copy
        model = truncate(stack, symmetry, {first: rank} | ranks, choose, {first: rows})
    else:
        held = tensor.project(on_modes(rows, modes, symmetry.order))
        model = truncate(held, symmetry, ranks, choose, {first: rows})
    is_complete = _dominates(model[CORE], objective.squares, objective.kept.values())
    return Start(model, not symmetry.shared, is_clear=True) if is_complete else None


def _sample(stack: Array, mode: int, rank: int, entries: int) -> Array:
    """Fibres that hold about so many entries, or all of them where that saves little."""
    size = stack.shape[mode + 1]
    count = max(SAMPLE_FIBRES * rank, min(entries // size, AMPLE_FIBRES))
    is_few = 2 * count * size < stack.size
    return sampled_fibres(stack, mode, count) if is_few else fibres(stack, mode)


def _dominates(core: Array, energy: Array, modes: Iterable[int]) -> bool:
    return bool(energy[0] - inner(core, core)[0] < weakest_energy(core, modes)[0])


def _with_lead(objective: TuckerObjective, factors: Factors) -> Factors:
    """The lead letter by one pass, which also fits the others to the first, as a sweep likes."""
    symmetry, (first, *others, leader) = objective.symmetry, objective.turns
    objective.partial = None  # frees its memory
    bases = on_modes(factors[first], symmetry.modes[first], symmetry.order)
    on_first = Partial(objective.tensor, bases)
    turns = [leader] if on_first.held is None else [leader, *others]
    return _found(objective, factors, turns, on_first.project)[0]


def _found(
    objective: TuckerObjective, factors: Factors, turns: Sequence[str], project: Callable
) -> tuple[Factors, bool]:
    """These letters' factors by a power step each, any core that comes free, and if gaps showed."""
    factors, is_clear = {letter: factors[letter] for letter in objective.sizes}, True
    for letter in turns:
        mode, rank = objective.kept[letter], objective.ranks[letter]
        opened = project(rows_but(mode, objective.symmetry, factors))
        matrices = fibres(opened, mode)
        if matrices.shape[2] <= rank + SPARE_VECTORS:
            rows = singular_rows(matrices, max(min(matrices.shape[1:]), rank))
        else:
            rows = power_step(matrices, factors[letter])
        factors[letter] = rows[:, :rank]
        if rows.shape[1] > rank:
            weakest, spare = row_norms(rows[:, rank - 1 : rank + 1] @ matrices).T
            is_clear &= bool((spare < START_GAP * weakest).all())
    if letter not in objective.symmetry.shared:
        factors[CORE] = mode_product(opened, factors[letter], mode)
    return factors, is_clear


def hosvd(
    objective: TuckerObjective, runner: Runner, *, is_coarse: bool = False, is_final: bool = False
) -> Factors:
    """Factors and core. If `is_coarse`, what a Gram matrix blurs may come in any order.

    A sketch is near the exact HOSVD only where the spectra have gaps. If `is_final`, any other gets
    power steps for as long as they gain.
    """
    runner.announce("hosvd")
    symmetry = objective.symmetry
    if is_direct(objective):
        choose = _gram_rows if is_coarse else exact_rows
        return truncate(objective.tensor.as_stack(), symmetry, _by_size(objective), choose)
    roomy = _with_spares(objective)
    sketch, earlier = _sketch(roomy, runner), np.array(np.inf)
    may_go_on = is_final and not (objective.tensor.streamed or _is_tall(objective.tensor))
    while True:
        model = truncate(sketch[CORE], symmetry, _by_size(objective))
        kept = inner(model[CORE], model[CORE])
        spare, left = inner(sketch[CORE], sketch[CORE]) - kept, objective.squares - kept
        gains = may_go_on & (earlier - left > POWER_GAIN * left + GRAM_FLOOR * kept)
        modes = objective.kept.values()
        if not (gains.any() and (spare > START_GAP**2 * weakest_energy(model[CORE], modes)).any()):
            return lifted(model, sketch)
        sketch, earlier = _with_power_step(roomy, sketch), left


def _gram_rows(letter: str, matrices: Array, count: int) -> Array:
    return batched.leading_rows(matrices, count)[0]


def _by_size(objective: TuckerObjective) -> dict[str, int]:
    """The ranks, with short and late letters first, whose Gram matrices cost least."""
    letters = sorted(
        objective.sizes, key=lambda name: (objective.sizes[name], -objective.kept[name])
    )
    return {letter: objective.ranks[letter] for letter in letters}


def lifted(model: Factors, bases: Factors) -> Factors:
    """A model of a core, as a model of the tensor that `bases` compressed to it."""
    return {name: rows if name == CORE else rows @ bases[name] for name, rows in model.items()}


def _with_spares(objective: TuckerObjective) -> TuckerObjective:
    ranks = {
        letter: min(rank + SPARE_VECTORS, objective.sizes[letter])
        for letter, rank in objective.ranks.items()
    }
    return TuckerObjective(objective.tensor, objective.symmetry, ranks, objective.norms)


def _gaussian(objective: TuckerObjective, runner: Runner) -> Factors:
    random, count = runner.random("sketch"), objective.tensor.count
    return {
        letter: random.standard_normal((1, rank, objective.sizes[letter])).repeat(count, axis=0)
        for letter, rank in objective.ranks.items()
    }


def _is_tall(tensor: Tensor) -> bool:
    is_large = tensor.is_array and tensor.size > SKETCH_ABOVE
    return is_large and max(tensor.shape) ** 2 > TALL_RATIO * tensor.size


def _sketch(objective: TuckerObjective, runner: Runner) -> Factors:
    """Bases and their core, by a randomised range finder and one power step."""
    tensor, symmetry = objective.tensor, objective.symmetry
    if tensor.streamed or _is_tall(tensor):
        small, bases = compress(tensor, symmetry, objective.ranks, lambda: runner.random("sketch"))
        # Its Gram matrices blur the residual of a nearly exact fit, which a sweep then mends.
        is_blurred = (small.norms**2 > (1 - GRAM_FLOOR) * tensor.norms**2).any()
        if tensor.streamed or not is_blurred or objective.memory > tensor.budget.spare:
            return bases | {CORE: small.as_stack()}
    elif tensor.is_sparse:  # whose noise would hide much from Gaussian vectors
        bases = compress(tensor, symmetry, objective.ranks, lambda: runner.random("sketch")).bases
    else:
        bases = sweep(objective, _gaussian(objective, runner)).factors
    return _with_power_step(objective, bases)


def _with_power_step(objective: TuckerObjective, bases: Factors) -> Factors:
    factors, core, *_ = sweep(objective, bases)
    if core is None:
        core = objective.project([factors[letter] for letter in objective.symmetry.spec])
    return factors | {CORE: core}


def hosvd_within(
    whole: TuckerObjective, target: float, runner: Runner, max_memory: int | None
) -> Factors:
    """The smallest truncation whose error is at most `target`, or else the one of full rank."""
    symmetry, size = whole.symmetry, FIRST_SKETCH
    while True:
        objective = whole.at_ranks(dict.fromkeys(whole.sizes, size))
        is_near_full = whole.tensor.size <= max(FULL_CORE * objective.core_entries, SKETCH_ABOVE)
        if is_near_full and is_direct(objective):
            objective = whole.at_ranks(whole.sizes)
        needed = 8 * CORE_COPIES * objective.core_entries
        if _is_tall(whole.tensor):
            vectors = max(objective.ranks.values()) + 2 * SPARE_VECTORS  # `compress` adds its own
            basis = 8 * vectors * max(whole.tensor.shape)
            needed += whole.tensor.budget.held + int(BASIS_COPIES * basis)
        require_memory(needed, f"a core for the error {target:g}", max_memory)
        model = hosvd(objective, runner, is_coarse=target**2 > GRAM_FLOOR)
        if objective.ranks == whole.at_ranks(whole.sizes).ranks:
            error = float(np.sqrt(whole.lost[0]))
            break
        error = float(objective.evaluate(model, model[CORE]).error[0])
        if error <= target:
            break
        size *= 2
    allowance = (max(target - ROUNDING, 0) ** 2 - error**2) * (1 - 1e-9)
    ranks = smallest_ranks(model[CORE][0] / whole.norms[0], symmetry, whole.sizes, allowance)
    kept = {letter: model[letter][:, :rank] for letter, rank in ranks.items()}
    return kept | {CORE: model[CORE][:, *(slice(ranks[letter]) for letter in symmetry.spec)]}


def smallest_ranks(
    core: Array, symmetry: Symmetry, sizes: dict[str, int], allowance: float
) -> dict[str, int]:
    """The leading block with the fewest numbers to store, of those that leave out this little."""
    inside, left_out = core**2, np.zeros(core.shape)
    for mode in range(core.ndim):
        # Entries that pass the earlier modes' ranks but not this one's: sums that never cancel.
        later = inside.sum(axis=tuple(range(mode + 1, core.ndim)), keepdims=True)
        beyond = np.cumsum(np.moveaxis(later, mode, 0)[:0:-1], axis=0)[::-1]
        np.moveaxis(left_out, mode, 0)[:-1] += beyond
        inside = np.cumsum(inside, axis=mode)
    left_out = np.einsum(f"{symmetry.spec}->{''.join(symmetry.letters)}", left_out)
    grids = dict(zip(symmetry.letters, np.indices(left_out.shape, sparse=True), strict=True))
    stored = stored_numbers(symmetry, sizes, {letter: grid + 1.0 for letter, grid in grids.items()})
    best = np.where(left_out <= max(allowance, 0), stored, np.inf).argmin()
    places = np.unravel_index(best, left_out.shape)
    return {letter: int(place) + 1 for letter, place in zip(symmetry.letters, places, strict=True)}


def stored_numbers(symmetry: Symmetry, sizes: dict[str, int], ranks: dict) -> Any:
    """The entries of the core and the factors. The ranks may be arrays that broadcast."""
    core = prod([ranks[letter] for letter in symmetry.spec])
    return core + sum([sizes[letter] * ranks[letter] for letter in sizes])
