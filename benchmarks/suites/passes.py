"""One pass over a large tensor, against a bare matrix product of the same shapes."""

from math import prod

import numpy as np

from benchmarks.harness import Row, Suite, format_seconds, median_seconds
from sopd_cli.algebra.symmetry import format_shape, parse_symmetry
from sopd_cli.tensors.dense import DenseTensor

TENSORS = {
    "iik": (240, 240, 300),
    "kii": (4, 2000, 2000),
    "ijk": (200, 250, 300),
    "iiii": (62,) * 4,
}
RANKS = (5, 20, 100)


class Watched(DenseTensor):
    """Remembers which modes its last product contracted."""

    def multiply(self, modes, block):
        self.contracted = list(modes)
        return super().multiply(modes, block)


def measure(case: tuple[str, int]) -> Row:
    """The letter whose pass falls furthest behind the bare product, taken either way round."""
    spec, rank = case
    symmetry, shape, random = parse_symmetry(spec), TENSORS[spec], np.random.default_rng(0)
    entries = random.random(shape)  # a pass takes as long whether or not the symmetry holds
    tensor = Watched(entries[None])
    factors = {name: random.random((1, rank, n)) for name, n in symmetry.sizes(shape).items()}

    def compare(letter: str) -> Row:
        tensor.contract_but(letter, symmetry, factors, {})
        length = prod(shape[mode] for mode in tensor.contracted)
        leading = tensor.contracted[0] == 0
        matrix = entries.reshape(length, -1) if leading else entries.reshape(-1, length).T
        rows, columns = random.random((rank, length)), random.random((length, rank))
        ours, *bare = median_seconds(
            lambda: tensor.contract_but(letter, symmetry, factors, {}),
            lambda: rows @ matrix,
            lambda: matrix.T @ columns,
            repeats=15,
        )
        return {
            "slowest letter": letter,
            "pass": format_seconds(ours),
            "matmul": format_seconds(min(bare)),
            "speed, %": round(100 * min(bare) / ours),
        }

    return min(map(compare, symmetry.letters), key=lambda row: row["speed, %"])


SUITE = Suite(
    {
        f"{spec} {format_shape(shape)}, rank {rank}": (spec, rank)
        for spec, shape in TENSORS.items()
        for rank in RANKS
    },
    measure,
    summarise=lambda rows: f"Lowest: **{min(row['speed, %'] for row in rows)} %**.",
)
