"""Cutting an array into boxes that follow its storage."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import ceil, prod

from sopd_cli.algebra.arrays import Shape

type Box = tuple[slice, ...]  # one slice per mode, with both ends stated


def extents(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def cut(region: Box, sizes: Shape) -> Iterator[Box]:
    """Boxes of these sizes, or less at the far ends, that cover a region in C order."""
    return product(
        *(
            [slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size)]
            for span, size in zip(region, sizes, strict=True)
        )
    )


def grow(unit: Shape, shape: Shape, limit: int, modes: Sequence[int]) -> Shape:
    """The largest box of whole units within `limit` entries, which fills `modes` in turn."""
    sizes = list(map(min, unit, shape, strict=True))
    for mode in modes:
        room, count = max(limit // prod(sizes), 1), ceil(shape[mode] / sizes[mode])
        if room < count:
            sizes[mode] *= ceil(count / ceil(count / room))  # so that the last is no sliver
            break
        sizes[mode] = shape[mode]
    return tuple(sizes)


def balanced(shape: Shape, limit: int, groups: Sequence[Sequence[int]]) -> Shape:
    """A box within `limit` entries that permuting the modes of a group leaves unchanged.

    The last group is cut last. Where that holds the modes that are stored fastest, reading the
    mirror image of a box costs as little as reading the box.
    """
    sizes = list(shape)
    for modes in groups:
        others = prod(size for mode, size in enumerate(sizes) if mode not in modes)
        side = max(int((limit / others) ** (1 / len(modes))), 1)
        for mode in modes:
            sizes[mode] = min(side, shape[mode])
    return tuple(sizes)
