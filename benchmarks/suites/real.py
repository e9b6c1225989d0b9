"""Measured tensors, whose residuals are large and whose local minima are many."""

from benchmarks.cp_cases import cp_race, load_real, real_cases
from benchmarks.race import race_suite

SUITE = race_suite(
    real_cases(), lambda case: cp_race(load_real(case), case["rank"], case["target"])
)
