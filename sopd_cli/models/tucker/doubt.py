"""Whether a Tucker fit that has converged may lie on a saddle, or at a poor optimum.

A better model would trade directions for others in two modes or more, since HOOI has tried each
alone. A mode can't gain by that where the whole residual is weaker than its weakest direction, nor
where the strongest direction that it leaves out is much weaker. A Gaussian sketch of the other
modes keeps that direction's energy, roughly, and takes one pass.
"""

from math import ceil

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.multilinear import fibres, gaussian_probes
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.compression import SKETCH_ABOVE
from sopd_cli.tensors.long_mode import tall_tiles

SKETCH_FIBRES, WIDEST_PROBE = 256, 16
LONG_MODE = 4000  # rows, from which the Gram matrix of a sketch's fibres is slight beside it
MARGIN = 3  # for the sketch's chance


def is_doubtful(objective: TuckerObjective, fits: Fits) -> Array:
    """For one fit of each tensor."""
    sizes, counts = objective.sizes, objective.symmetry.counts
    weakest = {
        letter: weakest_energy(fits.factors[CORE], [objective.kept[letter]])
        for letter in sorted(sizes, key=sizes.__getitem__)
        if objective.ranks[letter] < sizes[letter]
    }
    is_loose = {name: fits.error**2 > objective.share(own) for name, own in weakest.items()}

    def in_two_modes() -> Array:
        return sum([counts[name] * is_loose[name] for name in is_loose], 0 * fits.owners) > 1

    for letter, energy in weakest.items():
        if (is_loose[letter] & in_two_modes()).any():
            rival = _strongest_left_out(objective, letter, fits.factors[letter])
            is_loose[letter] &= MARGIN * rival > energy
    return in_two_modes()


def _strongest_left_out(objective: TuckerObjective, letter: str, rows: Array) -> Array:
    tensor, mode = objective.tensor, objective.kept[letter]
    width = min(ceil(SKETCH_FIBRES ** (1 / (len(tensor.shape) - 1))), WIDEST_PROBE)
    probes = gaussian_probes(tensor.shape, width)
    probes[mode] = None
    if tensor.size > SKETCH_ABOVE and tensor.shape[mode] > LONG_MODE:
        is_whole = tensor.is_array and all(own is None for own in probes)
        stack = tensor.as_stack() if is_whole else tensor.project(probes)
        pairs = zip(np.moveaxis(stack, mode + 1, 1), rows, strict=True)
        return np.array([_tall_left_out(*pair) for pair in pairs])
    sketch = fibres(tensor.project(probes), mode)
    return batched.leading_rows(sketch - rows.mT @ (rows @ sketch), 1)[1][:, 0]


def _tall_left_out(entries: Array, rows: Array) -> float:
    """By tiles of the first mode, since a long mode's sketch can be as large as the tensor."""
    gram, kept, at = np.zeros((entries[0].size,) * 2), np.zeros((len(rows), entries[0].size)), 0
    for tile in tall_tiles(entries):
        gram += tile.T @ tile
        kept += rows[:, at : at + len(tile)] @ tile
        at += len(tile)
    return float(batched.eigh((gram - kept.T @ kept)[None])[0][0, -1])
