"""The paper's sizes and three noisy stacks, against the two general libraries."""

from benchmarks.cp_cases import Planted, planted_suite

SUITE = planted_suite(
    [
        Planted("iik", (17, 17, 18), 17),
        Planted("iik", (50, 50, 50), 50),
        Planted("iik", (90, 90, 90), 90),
        Planted("iiii", (15,) * 4, 10, weights="signed"),
        Planted("iiii", (40,) * 4, 40, weights="signed"),
        Planted("iik", (200, 200, 300), 20, noise=0.1),
        Planted("iik", (60, 60, 500), 30, noise=0.3, collinearity=0.5),
        Planted("iik", (100, 100, 100), 10, noise=0.01, collinearity=0.9),
    ],
    libraries=("pyttb", "TensorLy"),
)
