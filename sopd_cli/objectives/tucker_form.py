"""Least squares for any model of Tucker form, on any tensor, as a problem for L-BFGS.

The model M is a core C expanded by a basis Uₘ on each mode that has one. With E the misfit M − T
where T is observed, and Eₘ that projected on every basis but m's,

    ∂ ½‖E‖² / ∂Uₘ = C₍ₘ₎ Eₘᵀ,        ∂ ½‖E‖² / ∂C = Uₘ Eₘ.

Where most entries are gaps, or a dense tensor has any off its diagonal, E is formed. Otherwise the
*pulls* are linear in E = M − T − (M at the gaps), and M's own follow from the Gram matrices of the
bases, so neither M nor E is ever formed. On an ignored diagonal, M has Tucker form again, with the
diagonal's modes merged into one (`tensors.factored`).

A subclass says how its unknowns make up C and the Uₘ. Models are those of T / ‖T‖.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, ERROR_DIGITS, TINY, Array, Factors, inner
from sopd_cli.algebra.blocks import Blocks
from sopd_cli.algebra.multilinear import (
    expanded,
    fibres,
    mode_product,
    multilinear,
    on_modes,
    rank_one_terms,
)
from sopd_cli.algebra.products import khatri_rao
from sopd_cli.algebra.trees import map_leaves
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.factored import Partition, mergers
from sopd_cli.tensors.partial import Partial, project_fits

LONG_ROWS = 32  # entries after a mode, from which slice by slice beats unfolding

type Bases = list[Array | None]


class Pulls(NamedTuple):
    core: Array
    bases: dict  # by mode


class TuckerForm(ABC):
    def __init__(
        self, tensor: Tensor, shapes: dict[str, tuple[int, ...]], norm: float | None = None
    ) -> None:
        """`shapes` are the unknowns'. For a compressed tensor, `norm` is that of the whole."""
        self.tensor, self.blocks, self.letters = tensor, Blocks(shapes), tuple(shapes)
        self.norm = max(tensor.norms[0] if norm is None else norm, TINY)
        lost = 1 - (tensor.norms[0] / self.norm) ** 2
        self.lost = lost if self.norm > TINY and lost > 1e-13 else 0.0
        self.ridge = 0.0  # times the observed share, it weighs ‖M‖² in the loss
        self._holes: Any = None  # the mask of a sparse tensor, or of a lone diagonal
        if tensor.has_gaps:
            from sopd_cli.tensors import incomplete, misfit

            self._misfit = misfit
            assert isinstance(tensor, incomplete.IncompleteTensor)
            if isinstance(tensor, incomplete.PuncturedTensor) or not tensor.mask.work:
                self._holes = tensor.mask

    @abstractmethod
    def form(self, unknowns: Factors) -> tuple[Array, Bases]:
        """The core and the bases."""

    @abstractmethod
    def slopes(self, unknowns: Factors, pulls: Pulls) -> Factors:
        """The gradient by the unknowns."""

    @abstractmethod
    def normals(self, unknowns: Factors, by_mode: dict[int, Array]) -> Factors:
        """What the preconditioner needs, given each basis's normal matrix."""

    @abstractmethod
    def preconditioner(self, evaluation: Evaluation) -> Operator:
        """Roughly the inverse of each unknown's own block of JᵀJ."""

    def select(self, members: Array) -> Self:
        return self

    def unit_point(self, factors: Factors) -> Array:
        return self.blocks.pack(factors)

    def factors(self, evaluation: Evaluation) -> Factors:
        return self.blocks.unpack(evaluation.point)

    def evaluate(self, point: Array) -> Evaluation:
        unknowns = self.blocks.unpack(point)
        core, bases = self.form(unknowns)
        own, normals = own_pulls(core, bases)
        squares, pulls = self.measure(core, bases, own)
        error = loss = np.sqrt(squares)
        if self.ridge:
            weight = self.ridge * self.tensor.coverage
            loss = np.sqrt(squares + weight * inner(core, own.core))
            pulls = map_leaves(lambda pull, shrinking: pull + weight * shrinking, pulls, own)
        gradient = self.blocks.pack(self.slopes(unknowns, pulls))
        return Evaluation(
            point, point[:, :0], error, loss, gradient, self.normals(unknowns, normals)
        )

    def evaluate_step(self, origin: Evaluation, step: Array) -> Evaluation:
        return self.evaluate(origin.point + step)

    def measure(self, core: Array, bases: Bases, own: Pulls | None = None) -> tuple[Array, Pulls]:
        """The squared error, and the pulls of the misfit. The `own_pulls` may be at hand."""
        if self.tensor.has_gaps and self._holes is None:
            misfit = self._misfit.misfit(self.tensor, core * self.norm, bases)
            return (misfit.norms / self.norm) ** 2, pulls_of(misfit, core, bases, self.norm)
        data, own = pulls_of(self.tensor, core, bases, self.norm), own or own_pulls(core, bases)[0]
        terms = inner(core, own.core)
        squares = (self.norm > TINY) - 2 * inner(core, data.core) + terms
        pulls = map_leaves(np.subtract, own, data)
        for part in self._in_holes(core, bases) if self._holes else ():
            squares += inner(core, part.core)
            pulls = map_leaves(np.add, pulls, part)
        if (squares < GRAM_FLOOR * (1 + terms)).any():
            squares = self.exact_squares(core, bases)
        return squares, pulls

    def _in_holes(self, core: Array, bases: Bases) -> Iterator[Pulls]:
        """What to add to the model's pulls on itself, to leave out the gaps and the diagonals."""
        if self._holes.gaps:
            guesses = self._misfit.sampled(self._holes.gaps.weights.pattern, core, bases)
            yield pulls_of(guesses, core, bases, -1)
        for coefficient, partition in mergers(len(bases), self._holes.diagonals):
            if len(partition) < len(bases):
                yield _merged_pulls(core, bases, partition, coefficient)

    def final_error(self, unknowns: Factors) -> float:
        """The error of one fit, to all the digits that a result reports."""
        core, bases = self.form(unknowns)
        own, _ = own_pulls(core, bases)
        squares, _ = self.measure(core, bases, own)
        cancelling = 1 + inner(np.abs(core), np.abs(own.core))
        if ERROR_DIGITS * squares[0] < EPSILON * cancelling[0]:
            squares = self.exact_squares(core, bases)
        return float(np.sqrt(squares[0]))

    def exact_squares(self, core: Array, bases: Bases, by_mode: int | None = None) -> Array:
        """The squared error from the residual itself, whole or by slice."""
        squares = self.tensor.residual_squares(rank_one_terms(core * self.norm, bases), by_mode)
        return squares / self.norm / self.norm + self.lost

    def coverage(self, modes: tuple[int, ...]) -> Array | float:
        """The observed share of each slice of these modes, but never none."""
        if not self.tensor.has_gaps or not modes:
            return self.tensor.coverage
        counts = self.tensor.observed_by_slice(modes)
        return np.maximum(counts, 1) * self.tensor.shape[modes[0]] / (self.tensor.size * len(modes))


def pulls_of(tensor: Tensor, core: Array, bases: Bases, norm: float = 1.0) -> Pulls:
    modes = [mode for mode, rows in enumerate(bases) if rows is not None]
    project: Callable[[Bases], Array] = partial(project_fits, tensor)
    pulls = {}
    for mode in modes:
        opened = project([None if place == mode else rows for place, rows in enumerate(bases)])
        pulls[mode] = _across(core, opened, mode) / norm
        if mode == modes[0] and len(modes) > 2:  # the other modes can share a pass
            project = Partial(tensor, on_modes(bases[mode], [mode], len(bases))).project
    return Pulls(mode_product(opened, bases[mode], mode) / norm, pulls)  # type: ignore[arg-type]


def own_pulls(core: Array, bases: Bases) -> tuple[Pulls, dict[int, Array]]:
    """The pulls of the model on itself, and the matrix of each basis's least-squares problem."""
    grams: list[Any] = [None if rows is None else rows @ rows.mT for rows in bases]
    normals, pulls = {}, {}
    for mode, rows in enumerate(bases):
        if rows is not None:
            weighted = multilinear(core, [*grams[:mode], None, *grams[mode + 1 :]])
            normals[mode] = _across(core, weighted, mode)
            pulls[mode], last = normals[mode] @ rows, mode
    return Pulls(mode_product(weighted, grams[last], last), pulls), normals


def _merged_pulls(core: Array, bases: list[Any], partition: Partition, coefficient: int) -> Pulls:
    """A multiple of the model's pulls on itself, where the indices within each part agree."""
    axes = [0, *(mode + 1 for part in partition for mode in part)]
    turned = core.transpose(axes)
    merged = turned.reshape(-1, *(prod(core.shape[m + 1] for m in part) for part in partition))
    rows = [
        khatri_rao([bases[mode].mT for mode in part]).mT if len(part) > 1 else bases[part[0]]
        for part in partition
    ]
    on_merged = pulls_of(DenseTensor(expanded(merged, rows)), merged, rows, 1 / coefficient)
    pulls = {}
    for place, pull in on_merged.bases.items():
        part, fit, index = partition[place], len(bases), len(bases) + 1  # as subscripts
        pull = pull.reshape(len(pull), *(core.shape[mode + 1] for mode in part), -1)
        for mode in part:
            others = [own for m in part if m != mode for own in (bases[m], [fit, m, index])]
            pulls[mode] = np.einsum(pull, [fit, *part, index], *others, [fit, mode, index])
    back = np.argsort(axes).tolist()
    return Pulls(on_merged.core.reshape(turned.shape).transpose(back), pulls)


def _across(left: Array, right: Array, mode: int) -> Array:
    """Two stacks contracted on every other mode."""
    if 0 < mode < left.ndim - 2 and (after := prod(left.shape[mode + 2 :])) >= LONG_ROWS:
        left, right = (
            own.reshape(len(own), -1, own.shape[mode + 1], after) for own in (left, right)
        )
        return (left @ right.mT).sum(axis=1)  # which copies neither
    return fibres(left, mode) @ fibres(right, mode).mT
