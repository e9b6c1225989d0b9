"""The same range as `planted`, with other shapes and seeds. Run it to confirm; never tune to it."""

from dataclasses import replace

from benchmarks.cp_cases import Planted, planted_suite

CASES = [
    Planted("ijj", (14, 11, 11), 6, noise=0.08),
    Planted("iji", (36, 45, 36), 33),
    Planted("iik", (33, 33, 90), 9, noise=0.45),
    Planted("ijj", (170, 100, 100), 18, noise=0.15),
    Planted("iik", (42, 42, 64), 6, noise=0.002, collinearity=0.98),
    Planted("iji", (70, 45, 70), 12, noise=0.03, collinearity=0.85),
    Planted("iik", (35, 35, 28), 12, weights="positive", spread=5e3),
    Planted("iik", (16, 16, 50), 28, noise=0.02),
    Planted("iik", (48, 48, 5), 12, noise=0.02),
    Planted("iik", (44, 44, 70), 6, noise=0.15, fitted_rank=7),
    Planted("iik", (56, 56, 40), 10, noise=0.05, weights="positive", spread=20, fitted_rank=6),
    Planted("iik", (18, 18, 300), 18, noise=0.15, definite=True),
    Planted("ijk", (64, 30, 48), 25),
    Planted("ijk", (50, 110, 45), 8, noise=0.25, collinearity=0.6),
    Planted("iii", (52,) * 3, 16, noise=0.1),
    Planted("iiii", (23,) * 4, 12, noise=0.2, weights="signed"),
    Planted("iiii", (11,) * 4, 30, weights="signed"),
    Planted("ijij", (18, 26, 18, 26), 14, noise=0.2, weights="signed"),
    Planted("iiik", (18, 18, 18, 30), 9, noise=0.02, collinearity=0.8),
    Planted("iikkm", (10, 10, 12, 12, 15), 8, noise=0.1),
    Planted("iiiiii", (7,) * 6, 9, noise=0.03, weights="signed"),
]
SUITE = planted_suite([replace(case, seed=100 + index) for index, case in enumerate(CASES)])
