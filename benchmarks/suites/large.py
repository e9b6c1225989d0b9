"""Tensors of up to 1 GB, on which the peers take many minutes."""

from benchmarks.cp_cases import Planted, planted_suite

SUITE = planted_suite(
    [
        Planted("iiii", (60,) * 4, 20, noise=0.1, weights="signed"),
        Planted("iik", (500, 500, 500), 20, noise=0.1),
    ]
)
