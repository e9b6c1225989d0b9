"""The HOSVD of any tensor, at given ranks or at the smallest that meet a target error.

A tensor that is small, or whose modes hardly shrink, is truncated exactly. Any other is sketched
with a few spare vectors per letter, and the sketch's core is truncated.

To meet a target, the sketch doubles until its own error does. In the core's HOSVD basis, leaving
out trailing slices adds exactly their energy to the squared error. Running sums give that energy
for every choice of ranks at once, and the choice that stores the fewest numbers wins.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, inner
from sopd_cli.algebra.multilinear import mode_product, power_step, singular_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.machine import require_memory
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.solvers.hooi import sweep, truncate
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.compression import COPY_LIMIT, SKETCH_ABOVE, compress
from sopd_cli.tensors.partial import Partial

SPARE_VECTORS = 4
SAMPLE_COLUMNS = 24  # per unit of rank
FIRST_SKETCH = 16
CORE_COPIES = 5  # that choosing the ranks holds at once
ROUNDING = 1e-15  # kept between the chosen error and the target


def is_direct(objective: TuckerObjective) -> bool:
    """Whether exact Gram matrices cost less than a sketch."""
    tensor, sizes = objective.tensor, objective.sizes
    shrinks_much = any(sizes[letter] > 4 * rank for letter, rank in objective.ranks.items())
    return tensor.is_array and tensor.size <= (SKETCH_ABOVE if shrinks_much else COPY_LIMIT)


def quick_start(objective: TuckerObjective, runner: Runner) -> Factors:
    """Factors to iterate from. The first iteration serves as the sketch's power step."""
    if is_direct(objective) or objective.tensor.streamed:
        return hosvd(objective, runner)
    runner.announce("hosvd")
    factors = _gaussian(_with_spares(objective), runner)
    return _from_sample(objective, factors) or _found(objective, factors, objective.turns)


def _from_sample(objective: TuckerObjective, factors: Factors) -> Factors | None:
    """A start for which a few slices of the lead mode replace the first pass.

    Slices can miss a part of the tensor for good. So this start counts only if it leaves less than
    the weakest of its own directions, which proves that it has missed no stronger one.
    """
    *others, leader = objective.turns
    tensor, symmetry, count = objective.tensor, objective.symmetry, _sample_size(objective)
    if leader in symmetry.shared or 2 * count > objective.sizes[leader] or tensor.count > 1:
        return None
    sample: Any = Partial.of_slices(tensor, objective.lead, count)
    if sample is None:
        return None
    objective.partial = sample
    turns = [*others, others[0]] if symmetry.order == 3 else others  # the first had few columns
    model = _found(objective, factors | {leader: sample.bases[objective.lead]}, turns)
    core = model[CORE] if CORE in model else sample.project([*map(model.get, symmetry.spec)])
    if not _dominates(core, inner(sample.held, sample.held), symmetry, others):
        return None
    model = _found(objective, model | {leader: factors[leader]}, [leader])
    return model if _dominates(model[CORE], objective.norms**2, symmetry, objective.turns) else None


def _sample_size(objective: TuckerObjective) -> int:
    """Slices enough that each other letter's Y has many more columns than its rank."""
    ranks = [
        objective.ranks[name]
        for mode, name in enumerate(objective.symmetry.spec)
        if mode != objective.lead
    ]
    return max(SAMPLE_COLUMNS * max(ranks) ** 2 // prod(ranks), 4)


def _dominates(core: Array, energy: Array, symmetry: Symmetry, letters: Sequence[str]) -> bool:
    return bool(energy[0] - inner(core, core)[0] < weakest_energy(core, symmetry, letters)[0])


def _found(objective: TuckerObjective, factors: Factors, turns: Sequence[str]) -> Factors:
    """These letters' factors by one power step each, and the core if it comes free."""
    factors = {letter: factors[letter] for letter in objective.sizes}
    for letter in turns:
        opened, rank = objective.open_at(letter, factors), objective.ranks[letter]
        matrices = unfold(opened, [objective.kept[letter]])
        if matrices.shape[2] <= rank + SPARE_VECTORS:
            factors[letter] = singular_rows(matrices, rank)
        else:
            factors[letter] = power_step(matrices, factors[letter])[0][:, :rank]
    if letter in objective.symmetry.shared:
        return factors
    return factors | {CORE: mode_product(opened, factors[letter], objective.kept[letter])}


def hosvd(objective: TuckerObjective, runner: Runner) -> Factors:
    """Factors and core."""
    runner.announce("hosvd")
    symmetry = objective.symmetry
    if is_direct(objective):
        return truncate(objective.tensor.as_stack(), symmetry, objective.ranks)
    roomy = _with_spares(objective)
    sketch = _sketch(roomy, runner)
    return lifted(truncate(sketch[CORE], symmetry, objective.ranks), sketch)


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


def _sketch(objective: TuckerObjective, runner: Runner) -> Factors:
    """Bases and their core, by a randomised range finder and one power step."""
    tensor, symmetry = objective.tensor, objective.symmetry
    if tensor.streamed:
        small, bases = compress(tensor, symmetry, objective.ranks, lambda: runner.random("sketch"))
        return bases | {CORE: small.as_stack()}
    factors, core, *_ = sweep(objective, sweep(objective, _gaussian(objective, runner)).factors)
    if core is None:
        core = objective.project([factors[letter] for letter in symmetry.spec])
    return factors | {CORE: core}


def hosvd_within(
    whole: TuckerObjective, target: float, runner: Runner, max_memory: int | None
) -> Factors:
    """The smallest truncation whose error is at most `target`, or else the one of full rank."""
    symmetry, size = whole.symmetry, FIRST_SKETCH
    while True:
        objective = whole.at_ranks(dict.fromkeys(whole.sizes, size))
        if is_direct(objective):
            objective = whole.at_ranks(whole.sizes)
        entries = prod(objective.ranks[letter] for letter in symmetry.spec)
        require_memory(8 * CORE_COPIES * entries, f"a core for the error {target:g}", max_memory)
        model = hosvd(objective, runner)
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


def stored_numbers(symmetry: Symmetry, sizes: dict[str, int], ranks: dict) -> Array:
    """The entries of the core and the factors. The ranks may be arrays that broadcast."""
    core = prod(ranks[letter] for letter in symmetry.spec)
    return np.asarray(core + sum(sizes[letter] * ranks[letter] for letter in sizes))
