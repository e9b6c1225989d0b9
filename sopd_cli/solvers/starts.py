"""Starting points for a CP model: random, singular vectors, and an eigenproblem.

The algebraic start needs two modes p and q at least as long as the rank. Contracting the other
modes with two sets of vectors gives matrices S₁ = Aᵀ D₁ B and S₂ = Aᵀ D₂ B, with diagonal D. In
bases of exactly R vectors these are square, and the eigenvectors of S₁S₂⁻¹ = Aᵀ D₁D₂⁻¹ A⁻ᵀ are the
rows of A. The dual basis of A then isolates each component, whose other factors follow by power
steps. On exact data this is the answer. Noise may merge two close eigenvalues into a complex pair,
whose real and imaginary parts still span the right plane.

Random vectors gather noise from every direction of the other modes, but signal from only R. For
noisy data they are therefore first multiplied by the tensor, which turns them towards the signal.
That squares the spread of the weights, so exact data does without.
"""

from itertools import combinations

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors, unit_rows
from sopd_cli.algebra.blocks import side_by_side
from sopd_cli.algebra.products import contract_components, khatri_rao
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor


def random_start(
    sizes: dict[str, int], rank: int, fits: int, random: np.random.Generator
) -> Factors:
    """Gaussian factors. Each fit's draw is the same however many fits follow it."""
    draws = random.standard_normal((fits, rank, sum(sizes.values())))
    return {letter: draws[..., span] for letter, span in side_by_side(sizes).items()}


def svd_start(bases: Factors, rank: int, random: np.random.Generator) -> Factors:
    """Each letter's leading singular vectors, filled up with random rows where they run out."""
    factors = {}
    for letter, basis in bases.items():
        count, available, size = basis.shape
        filler = random.standard_normal((1, max(rank - available, 0), size))
        factors[letter] = np.concatenate([basis[:, :rank], filler.repeat(count, axis=0)], axis=1)
    return factors


def pencil_modes(
    symmetry: Symmetry, shape: tuple[int, ...], rank: int, avoided: str
) -> tuple[int, int] | None:
    """Two modes that serve the algebraic start, if there are any. A shared pair is preferred."""
    long = [
        mode for mode, size in enumerate(shape) if size >= rank and symmetry.spec[mode] != avoided
    ]
    spec, mixable = symmetry.spec, {mode for mode, size in enumerate(shape) if size > 1}
    pairs = [pair for pair in combinations(long, 2) if rank == 1 or mixable.difference(pair)]
    return min(pairs, key=lambda pair: spec[pair[0]] != spec[pair[1]], default=None)


def pencil_start(
    core: Tensor,
    symmetry: Symmetry,
    rank: int,
    modes: tuple[int, int],
    random: np.random.Generator,
    fits: int = 1,
    is_noisy: bool = False,
) -> Factors:
    """The first mode's factor, where the first R coordinates of both modes span the components.

    A stack gets one start per member; a single tensor gets `fits`, from different mixtures.
    """
    p, q = modes
    fits = max(fits, core.count)
    if is_noisy:
        draws = _mixtures(core.shape[p] * core.shape[q], fits, core.count, random)
        rest = [mode for mode in range(symmetry.order) if mode not in modes]
        slices = core.multiply(rest, core.multiply(modes, draws))
    else:
        mixtures = [
            None if mode in modes else _mixtures(size, fits, core.count, random)
            for mode, size in enumerate(core.shape)
        ]
        slices = core.contract(mixtures)
    slices = slices.reshape(fits, 2, core.shape[p], core.shape[q])
    rows = pencil_rows(slices[:, 0, :rank, :rank], slices[:, 1, :rank, :rank])
    return {symmetry.spec[p]: _pad(rows, core.shape[p])}


def pencil_rows(first: Array, second: Array) -> Array:
    """The eigenvectors of S₁S₂⁻¹, made real."""
    values, vectors = batched.eig(batched.solve(second.mT, first.mT).mT)
    rows = np.where(values.imag[:, None] < 0, vectors.imag, vectors.real).mT
    if not np.isfinite(rows.sum()):  # a singular pencil
        rows = np.where(np.isfinite(rows), rows, np.eye(rows.shape[1]))
    return rows


def _mixtures(size: int, fits: int, count: int, random: np.random.Generator) -> Array:
    """Two vectors per fit. Members of a stack share theirs, so that none depends on the rest."""
    return random.standard_normal((fits // count, 2, size)).repeat(count, axis=0)


def remaining_factors(
    core: Tensor,
    symmetry: Symmetry,
    known: Factors,
    modes: tuple[int, ...],
    random: np.random.Generator,
) -> Factors:
    """The other letters' factors, where the `known` ones on `modes` can isolate each component."""
    terms = unit_rows(khatri_rao([known[symmetry.spec[mode]] for mode in modes]))
    dual = batched.solve(terms @ terms.mT + 1e-14 * np.eye(terms.shape[1]), terms)
    isolated, (fits, rank, _) = core.multiply(modes, dual), dual.shape
    rest = [mode for mode in range(symmetry.order) if mode not in modes]
    names, sizes = [symmetry.spec[mode] for mode in rest], [core.shape[mode] for mode in rest]
    unknown = {name: size for name, size in zip(names, sizes, strict=True) if name not in known}
    guesses = random_start(unknown, rank, 1, random)
    factors = known | {name: rows.repeat(fits, 0) for name, rows in guesses.items()}
    for letter in [*unknown] * 3:
        rows = [
            None if place == names.index(letter) else factors[name]
            for place, name in enumerate(names)
        ]
        factors[letter] = unit_rows(contract_components(isolated, sizes, rows))
    return factors


def _pad(rows: Array, size: int) -> Array:
    if rows.shape[-1] == size:
        return rows
    return np.concatenate([rows, np.zeros((*rows.shape[:-1], size - rows.shape[-1]))], axis=-1)
