"""Orders 3 to 6, with noise, collinear columns, spread weights and wrong ranks."""

from benchmarks.cp_cases import Planted, planted_suite

SUITE = planted_suite(
    [
        Planted("iik", (10, 10, 10), 5, noise=0.05),
        Planted("iik", (30, 30, 40), 30),
        Planted("iik", (40, 40, 60), 12, noise=0.5),
        Planted("iik", (120, 120, 150), 15, noise=0.1),
        Planted("iik", (50, 50, 50), 8, noise=0.001, collinearity=0.99),
        Planted("iik", (60, 60, 80), 10, noise=0.02, collinearity=0.9),
        Planted("iik", (40, 40, 50), 10, weights="positive", spread=1e4),
        Planted("iik", (20, 20, 60), 40, noise=0.01),
        Planted("iik", (40, 40, 6), 15, noise=0.01),
        Planted("iik", (50, 50, 60), 8, noise=0.1, fitted_rank=10),
        Planted("iik", (50, 50, 60), 12, noise=0.1, weights="positive", spread=10, fitted_rank=8),
        Planted("iik", (24, 24, 200), 24, noise=0.1, definite=True),
        Planted("ijk", (40, 50, 60), 20),
        Planted("ijk", (80, 70, 60), 10, noise=0.2, collinearity=0.7),
        Planted("iii", (40,) * 3, 20, noise=0.05),
        Planted("iiii", (20,) * 4, 15, noise=0.1, weights="signed"),
        Planted("iiii", (16,) * 4, 8, noise=0.01, collinearity=0.9, weights="signed"),
        Planted("iiii", (12,) * 4, 40, weights="signed"),
        Planted("iiii", (20,) * 4, 10, noise=1e-5, weights="signed", spread=1e4),
        Planted("iikk", (20, 20, 25, 25), 12, noise=0.3, weights="signed"),
        Planted("ijkl", (20, 22, 24, 26), 10, noise=0.1, collinearity=0.5),
        Planted("iiiii", (12,) * 5, 10, noise=0.05),
        Planted("iiiiii", (8,) * 6, 12, noise=0.01, weights="signed"),
    ]
)
