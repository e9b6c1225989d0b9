"""A start for ranks above the dimension: a block form of the subspace power method.

Unfold the tensor with a group of two or more modes as its rows. If both sides have room for R
components, the R leading singular vectors U span the group's rank-one terms, such as aᵣ⊗aᵣ, and
those are generically the only rank-one terms in that span (Kileel and Pereira, arXiv 1912.04007).
So for a unit rank-one term k, ‖Uk‖² has its global maxima, of 1, at the components.

Many candidates climb at once, so that a step is two matrix products, in float32 and with momentum.
Rotate U so that its first rows F span the terms found so far, and call the rest W. The next
candidates maximise

    h(k) = ‖Wk‖² / (1 − ‖Fk‖²),

which is 1 at exactly the components still missing. Its gradient comes from contracting
WᵀWk + h·FᵀFk with the candidate on all modes but one.

Where the columns' letters are among the rows', as in `iiii`, a found component's column term v is
known too. The missing terms then span exactly the part of U orthogonal to (UM)⁺ᵀv, for the
unfolding M, and candidates climb there first, which finds the last few much sooner.
"""

from itertools import combinations
from string import ascii_lowercase
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, Array, Factors
from sopd_cli.algebra.batched import leading_rows
from sopd_cli.algebra.blocks import side_by_side
from sopd_cli.algebra.namespaces import namespace
from sopd_cli.algebra.packing import Packing, packing
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry

MAX_DIMENSION = 6000  # of the shorter side, whose eigendecomposition is cubic
MAX_ROUNDS = 30
SPARE_CANDIDATES = 24
LEAST_DEFICIT = 3e-4
MAX_CLIMB = 150
STRAGGLERS = 0.2  # the share of candidates not worth waiting for
SETTLED = 3e-3  # the length of a step


def choose_modes(symmetry: Symmetry, shape: tuple[int, ...], rank: int) -> tuple[int, ...] | None:
    """The group whose rank-one terms can be told apart at this rank, and most cheaply."""
    options = []
    for length in range(2, min(symmetry.order, 5)):
        for modes in combinations(range(symmetry.order), length):
            others = [mode for mode in range(symmetry.order) if mode not in modes]
            height, width = symmetry.dimension(shape, modes), symmetry.dimension(shape, others)
            freedom = sum({symmetry.spec[mode]: shape[mode] - 1 for mode in modes}.values())
            if rank + freedom < height and rank <= width and min(height, width) <= MAX_DIMENSION:
                options.append((max(rank / height, 0.4), height, modes))
    return min(options)[2] if options else None


def subspace_start(
    entries: Array,
    symmetry: Symmetry,
    rank: int,
    modes: tuple[int, ...],
    random: np.random.Generator,
) -> Factors:
    """The factors of the group's letters, for a stack of one small tensor, here or on a card."""
    span = _Span(entries, symmetry, rank, modes)
    group = span.group
    found, allowed, fruitless = group.draw(0, random), 0.0, 0
    for remaining_rounds in range(MAX_ROUNDS, 0, -1):
        missing = len(span.basis) - found.shape[1]
        points, deficits = span.seek(group.draw(missing + SPARE_CANDIDATES, random), found)
        order = np.argsort(deficits)
        # Noise lowers the true peaks too. The best of the first round show by how much.
        allowed = allowed or max(4 * deficits[order[len(order) // 16]], LEAST_DEFICIT)
        chosen = _distinct(group, points, order[deficits[order] <= allowed], found)[:missing]
        fruitless = fruitless + 1 if len(chosen) <= missing // 8 else 0
        allowed *= 1.4**fruitless
        if remaining_rounds == 1:
            chosen = order[:missing]
        if len(chosen):
            polished, _ = _climb(group, span.basis, points[:, chosen], SETTLED / 300)
            found = np.hstack([found, polished])
        if len(chosen) == missing:
            break
    found = np.hstack([found, group.draw(rank - found.shape[1], random)])
    return {letter: found[rows].T[None].astype(float) for letter, rows in group.spans.items()}


class _Span:
    """The span U of the components' terms, and the part of it that is still unexplained."""

    def __init__(
        self, entries: Array, symmetry: Symmetry, rank: int, modes: tuple[int, ...]
    ) -> None:
        others = tuple(mode for mode in range(symmetry.order) if mode not in modes)
        self.group = _Group(symmetry, entries.shape[1:], modes, namespace(entries))
        self.partner = _Group(symmetry, entries.shape[1:], others, namespace(entries))
        rows, columns = self.group.packing, self.partner.packing
        matrix = unfold(entries, modes)[0][np.ix_(rows.places, columns.places)]
        matrix *= rows.weights[:, None] * columns.weights
        basis, energies = (part[0] for part in leading_rows(matrix[None], rank))
        # Exact data may have fewer components than were asked for.
        rank = max(int((energies[:rank] > 100 * EPSILON * energies[0]).sum()), 1)
        basis = basis[:rank]
        self.basis = basis.astype(np.float32)
        self.dual = None
        if set(self.partner.letters) <= set(self.group.letters):
            self.partner.spans = self.group.spans  # so that it reads the group's points
            self.dual = basis @ matrix / np.maximum(energies[:rank, None], EPSILON * energies[0])

    def seek(self, points: Array, found: Array) -> tuple[Array, Array]:
        """Climb from `points` towards components that aren't yet `found`."""
        group, basis, known = self.group, self.basis, found.shape[1]
        if known and self.dual is not None:
            deflated = _rotation(self.dual @ self.partner.terms(found))[known:] @ basis
            return _climb(group, basis, _climb(group, deflated, points)[0])
        if known:
            basis = _rotation(basis @ group.terms(found)) @ basis
        return _climb(group, basis, points, known=known)


def _rotation(columns: Array) -> Array:
    """An orthogonal matrix whose first rows span the columns."""
    return np.linalg.qr(columns, mode="complete")[0].T.astype(np.float32)


class _Group:
    """Rank-one terms over some modes. A point stacks one unit vector per letter in a column."""

    def __init__(
        self, symmetry: Symmetry, shape: tuple[int, ...], modes: tuple[int, ...], xp: Any
    ) -> None:
        self.xp = xp
        self.letters = "".join(symmetry.spec[mode] for mode in modes)
        self.shape = tuple(shape[mode] for mode in modes)
        indices, *tables = packing(self.letters, self.shape)
        self.packing = Packing(tuple(map(xp.asarray, indices)), *map(xp.asarray, tables))
        self.weights = self.packing.weights.astype(np.float32)[:, None]
        sizes = dict(zip(self.letters, self.shape, strict=True))
        self.spans, self.height = side_by_side(sizes), sum(sizes.values())

    def draw(self, count: int, random: np.random.Generator) -> Array:
        draws = random.standard_normal((self.height, count), dtype=np.float32)
        return self.normalise(self.xp.asarray(draws))

    def normalise(self, points: Array) -> Array:
        for span in self.spans.values():
            points[span] /= np.sqrt(_column_squares(points[span]))
        return points

    def terms(self, points: Array) -> Array:
        """The packed rank-one terms, as columns."""
        product = self.weights
        for letter, indices in zip(self.letters, self.packing.indices, strict=True):
            entries = points[self.spans[letter]].take(indices, axis=0)
            product = np.multiply(entries, product, out=entries)
        return product

    def contract(self, terms: Array, points: Array) -> Array:
        """Each packed term contracted with its point, on all modes but one of each letter."""
        tensors = (terms / self.weights).take(self.packing.sources, axis=0).reshape(*self.shape, -1)
        images = []
        for letter in self.spans:
            image, axes = tensors, ascii_lowercase[: len(self.shape)]
            for mode, name in enumerate(self.letters):
                if mode != self.letters.rindex(letter):
                    axis = ascii_lowercase[mode]
                    rest = axes.replace(axis, "")
                    image = np.einsum(f"{axes}N,{axis}N->{rest}N", image, points[self.spans[name]])
                    axes = rest
            images.append(image)
        return np.vstack(images)


def _climb(
    group: _Group, basis: Array, points: Array, settled: float = SETTLED, known: int = 0
) -> tuple[Array, Array]:
    """Ascend h from every point, where the first `known` rows of the basis are F.

    Returns the peaks, and how far ‖Uk‖² falls short of 1 there.
    """
    # The more of the space the span fills, the flatter the peaks, and the bolder the steps can be.
    filled = (len(basis) - known) / (basis.shape[1] - known)
    momentum, step = min(max(filled - 0.05, 0.35), 0.85), (1.2 + filled) / len(group.spans) ** 0.5
    peaks, deficits = points.copy(), np.zeros_like(points[0])
    climbing, velocity = group.xp.arange(points.shape[1]), np.zeros_like(points)
    for iteration in range(1, MAX_CLIMB + 1):
        shares = basis @ group.terms(points)
        room = np.maximum(1 - _column_squares(shares[:known]), 1e-4)
        unexplained = _column_squares(shares[known:]) + 1e-9
        heights = unexplained / room
        shares[:known] *= heights
        slope = group.contract(basis.T @ shares, points) - heights * points
        velocity = momentum * velocity + slope * (step / unexplained)
        points = group.normalise(points + velocity)
        if iteration % 5 == 0:
            peaks[:, climbing], deficits[climbing] = points, room - unexplained
            is_moving = _column_squares(velocity) > settled**2
            if is_moving.sum() <= STRAGGLERS * len(deficits):
                break
            climbing = climbing[is_moving]
            points, velocity = points.compress(is_moving, 1), velocity.compress(is_moving, 1)
    return peaks, deficits


def _column_squares(columns: Array) -> Array:
    return np.einsum("in,in->n", columns, columns)


def _distinct(group: _Group, points: Array, order: Array, found: Array) -> Array:
    """Those of the points in `order` that repeat no earlier one and none that is found."""
    terms = group.terms(np.hstack([found, points[:, order]]))
    cosines = np.abs(terms[:, found.shape[1] :].T @ terms)
    return order[~np.tril(cosines > 0.98, found.shape[1] - 1).any(axis=1)]
