"""Which symmetry a tensor has.

The asymmetry of two modes is the relative distance to the nearest tensor that is symmetric in
them, ‖T − Tᵀ‖ / 2‖T‖. Comparing a large tensor with its transpose is slow, so it is first sketched
in one pass with a few Gaussian vectors per mode, the same for modes of equal size. That keeps the
squared asymmetry in expectation. The sketch settles the question when it is orders of magnitude
from the threshold, and any other figure, like every figure reported, is exact.
"""

from collections.abc import Callable
from functools import cached_property
from math import ceil

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.algebra.multilinear import gaussian_probes
from sopd_cli.algebra.symmetry import MODE_NAMES, Symmetry, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor

SYMMETRIC = 1e-6
NEARLY_SYMMETRIC = 1e-2
SKETCH_ABOVE = 30_000  # entries
SKETCH_SIZE = 4
CORNER_ABOVE, CORNER_SHARE = 10_000, 0.002  # entries, and the share of them that is looked at first
WIDE_SKETCH = 16  # vectors, with which an estimate is good to a small factor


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
        if self._corner_exceeds(limit, first, second):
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

    def holds(self, symmetry: Symmetry) -> bool:
        return all(self.within(SYMMETRIC, *pair) for pair in symmetry.swaps)

    def of(self, symmetry: Symmetry) -> Array:
        """For each member, the largest asymmetry among the modes that the spec ties."""
        figures = [self.between(*pair) for pair in symmetry.swaps]
        return np.max([np.zeros(self.tensor.count), *figures], axis=0)

    def _corner_exceeds(self, limit: float, first: int, second: int) -> bool:
        """Whether a small block alone is that asymmetric, which spares most tensors a pass."""
        tensor = self.tensor
        if not tensor.is_array or tensor.count > 1 or tensor.size < CORNER_ABOVE:
            return False
        (entries,) = tensor.as_stack()
        corner = entries[*map(slice, _corner_shape(entries.shape, first, second))]
        difference = (corner - corner.swapaxes(first, second)).ravel()
        return bool(difference @ difference > (2 * limit * tensor.norms[0]) ** 2)

    def _relative(self, swap_squares: Array) -> Array:
        return np.sqrt(swap_squares) / (2 * self.tensor.norms + TINY)

    @cached_property
    def _sketch(self) -> Tensor | None:
        tensor = self.tensor
        if tensor.sketch is not None:
            return tensor.sketch  # it came with the opening of a streamed tensor
        if tensor.size <= SKETCH_ABOVE or tensor.count > 1 or not tensor.sketchable:
            return None
        sketch = tensor.project(gaussian_probes(tensor.shape, SKETCH_SIZE))
        return DenseTensor(np.ascontiguousarray(sketch))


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
    leaders: list[int] = []
    for mode, size in enumerate(shape):
        earlier = (first for first in sorted(set(leaders)) if shape[first] == size)
        leaders.append(next((first for first in earlier if alike(first, mode)), mode))
    return parse_symmetry("".join(MODE_NAMES[leader] for leader in leaders))


def settle_symmetry(tensor: Tensor, spec: str | None, symmetrize: bool) -> tuple[Symmetry, Tensor]:
    """The symmetry to fit, stated or measured, and a tensor that has it."""
    asymmetry = Asymmetry(tensor)
    if spec is None:
        return _unambiguous(asymmetry, asymmetry.symmetry), tensor
    symmetry = parse_symmetry(spec)
    symmetry.sizes(tensor.shape)
    if asymmetry.holds(symmetry):
        return symmetry, tensor
    if symmetrize:
        return symmetry, tensor.symmetrized(symmetry)
    raise SopdError(
        f"the tensor lacks the symmetry '{spec}' (relative asymmetry "
        f"{asymmetry.of(symmetry).max():.2g}, above {SYMMETRIC:g}); give --symmetry "
        f"{asymmetry.symmetry().spec}, which holds, or add --symmetrize"
    )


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
