"""Which symmetry a tensor has.

The asymmetry of two modes is the relative distance to the nearest tensor that is symmetric in
them, ‖T − Tᵀ‖ / 2‖T‖. Comparing a large tensor with its transpose is slow, so it is first sketched
in one pass with a few Gaussian vectors per mode, the same for modes of equal size. That keeps the
squared asymmetry in expectation. The sketch settles the question when it is orders of magnitude
from the threshold, and any other figure, like every figure reported, is exact.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import combinations
from math import ceil, sqrt

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.algebra.multilinear import gaussian_probes
from sopd_cli.algebra.symmetry import MODE_NAMES, Symmetry, equal_pairs, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor

SYMMETRIC = 1e-6
NEARLY_SYMMETRIC = 1e-2
SKETCH_ABOVE = 30_000  # entries
SKETCH_SIZE = 4
CORNER_ABOVE, CORNER_SHARE = 10_000, 0.002  # entries, and the share of them that is looked at first
WIDE_SKETCH = 16  # vectors, with which an estimate is good to a small factor


class LacksSymmetry(SopdError):
    finding: str  # without the advice, for a model whose symmetry isn't the user's to choose


class Asymmetry:
    """The asymmetries of one tensor, each measured at most once."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._exact: dict[tuple[int, int], Array] = {}

    def between(self, first: int, second: int) -> Array:
        """The exact figure for each member of the stack."""
        if (first, second) not in self._exact:
            self._exact[first, second] = self._relative(self.tensor.swap_squares(first, second))
        return self._exact[first, second]

    def within(self, limit: float, first: int, second: int) -> bool:
        if self._least.get((first, second), 0.0) > limit:
            return False
        if self._sketch is not None:
            estimate = self._relative(self._sketch.swap_squares(first, second)).max()
            is_wide = max(self._sketch.shape) >= WIDE_SKETCH
            below, above = (10, 5) if is_wide else (1000, 50)
            if not limit / below < estimate < limit * above:
                return bool(estimate < limit)
        return bool(self.between(first, second).max() <= limit)

    def symmetry(self, limit: float = SYMMETRIC) -> Symmetry:
        """The spec that holds to within `limit`."""
        return group_modes(self.tensor.shape, lambda *modes: self.within(limit, *modes))

    @property
    def is_plainly_absent(self) -> bool:
        """Whether the corners alone show that no two modes are even nearly alike."""
        return min(self._least.values(), default=0) > NEARLY_SYMMETRIC

    def holds(self, symmetry: Symmetry) -> bool:
        return all(self.within(SYMMETRIC, *pair) for pair in symmetry.swaps)

    def of(self, symmetry: Symmetry) -> Array:
        """For each member, the largest asymmetry among the modes that the spec ties."""
        figures = [self.between(*pair) for pair in symmetry.swaps]
        return np.max([np.zeros(self.tensor.count), *figures], axis=0)

    def _relative(self, swap_squares: Array) -> Array:
        return np.sqrt(swap_squares) / (2 * self.tensor.norms + TINY)

    @cached_property
    def _least(self) -> dict[tuple[int, int], float]:
        tensor = self.tensor
        is_worthwhile = tensor.is_array and tensor.count == 1 and tensor.size >= CORNER_ABOVE
        return _shown_by_corners(tensor) if is_worthwhile else {}

    @cached_property
    def _sketch(self) -> Tensor | None:
        tensor = self.tensor
        if tensor.sketch is not None:
            return tensor.sketch  # it came with the opening of a streamed tensor
        if tensor.size <= SKETCH_ABOVE or tensor.count > 1 or not tensor.sketchable:
            return None
        sketch = tensor.project(gaussian_probes(tensor.shape, SKETCH_SIZE))
        return DenseTensor(np.ascontiguousarray(sketch))


def _shown_by_corners(tensor: Tensor) -> dict[tuple[int, int], float]:
    """The asymmetry that a small block alone proves, which spares most tensors a pass."""
    entries, scale, least = tensor.as_stack()[0], 2 * tensor.norms.item() + TINY, {}
    for pair, block in _corners(tensor.shape).items():
        corner = entries[block]
        difference = (corner - corner.swapaxes(*pair)).ravel()
        least[pair] = sqrt(difference.dot(difference)) / scale
    return least


@lru_cache(maxsize=256)
def _corners(shape: tuple[int, ...]) -> dict[tuple[int, int], tuple[slice, ...]]:
    return {pair: tuple(map(slice, _corner_shape(shape, *pair))) for pair in equal_pairs(shape)}


def _corner_shape(shape: tuple[int, ...], first: int, second: int) -> list[int]:
    """About `CORNER_SHARE` of the entries, however many short modes round their part up."""
    sizes = [0] * len(shape)
    side = min(int(CORNER_SHARE ** (1 / len(shape)) * shape[first]) + 2, shape[first])
    sizes[first] = sizes[second] = side
    share = CORNER_SHARE * (shape[first] / side) ** 2
    others = [mode for mode, size in enumerate(sizes) if not size]
    for done, mode in enumerate(others):
        sizes[mode] = ceil(shape[mode] * min(share, 1) ** (1 / (len(others) - done)))
        share *= shape[mode] / sizes[mode]
    return sizes


def group_modes(shape: tuple[int, ...], alike: Callable[[int, int], bool]) -> Symmetry:
    """The spec that ties each mode to the first earlier one of its size that is `alike`."""
    names = list(MODE_NAMES[: len(shape)])
    for first, mode in combinations(range(len(shape)), 2):
        are_untied = names[first] == MODE_NAMES[first] and names[mode] == MODE_NAMES[mode]
        if shape[first] == shape[mode] and are_untied and alike(first, mode):
            names[mode] = names[first]
    return parse_symmetry("".join(names))


def settle_symmetry(tensor: Tensor, spec: str | None, symmetrize: bool) -> tuple[Symmetry, Tensor]:
    """The symmetry to fit, stated or measured, and a tensor that has it."""
    asymmetry = Asymmetry(tensor)
    if spec is None:
        if asymmetry.is_plainly_absent:
            return parse_symmetry(MODE_NAMES[: len(tensor.shape)]), tensor
        return _unambiguous(asymmetry, asymmetry.symmetry), tensor
    symmetry = parse_symmetry(spec)
    symmetry.sizes(tensor.shape)
    if asymmetry.holds(symmetry):
        return symmetry, tensor
    if symmetrize and tensor.size <= SKETCH_ABOVE:
        return symmetry, tensor.symmetrized(symmetry)
    if symmetrize:
        from sopd_cli.tensors.large import symmetrized_within_budget

        return symmetry, symmetrized_within_budget(tensor, symmetry)
    finding = (
        f"the tensor lacks the symmetry '{spec}' (relative asymmetry "
        f"{asymmetry.of(symmetry).max():.2g}, above {SYMMETRIC:g})"
    )
    error = LacksSymmetry(
        f"{finding}; give --symmetry {asymmetry.symmetry().spec}, which holds, or add --symmetrize"
    )
    error.finding = finding
    raise error


def typical_symmetry(stack: Tensor) -> Symmetry:
    """The spec of most members, so that a bad one doesn't decide for the rest."""
    asymmetry = Asymmetry(stack)
    counted = stack.norms > 0 if stack.norms.any() else slice(None)  # zeros have every symmetry

    def within(limit: float) -> Symmetry:
        return group_modes(
            stack.shape, lambda *modes: bool(np.median(asymmetry.between(*modes)[counted]) <= limit)
        )

    return _unambiguous(asymmetry, within)


def _unambiguous(asymmetry: Asymmetry, spec_within: Callable[[float], Symmetry]) -> Symmetry:
    exact = spec_within(SYMMETRIC)
    has_loose_modes = len(exact.letters) > len(set(asymmetry.tensor.shape))
    if has_loose_modes and (near := spec_within(NEARLY_SYMMETRIC)) is not exact:
        raise SopdError(
            f"the tensor is only nearly '{near.spec}' (relative asymmetry "
            f"{np.median(asymmetry.of(near)):.2g}); give --symmetry {near.spec} --symmetrize to "
            f"fit it as symmetric, or --symmetry {exact.spec} to fit it as it is"
        )
    return exact
