"""The global minimiser of the quartic x⁴/4 + p·x²/2 − q·x, in closed form.

Its stationary points solve x³ + p·x = q. The even part of the quartic doesn't care for the sign of
x, so the minimiser has the sign of q, and its size is the largest root of x³ + p·x = |q|. With
m = √(|p|/3) and z = |q|/(2m³), the triple-angle identities give that root without cancellation:

    2m·sinh(asinh(z)/3)  for p > 0,
    2m·cosh(acosh(z)/3)  for p < 0 and z ≥ 1,
    2m·cos(acos(z)/3)    for p < 0 and z < 1, where there are three real roots.

The last two are one formula over the complex numbers.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array


def minimise_quartic(p: Array, q: Array) -> Array:
    m = np.maximum(np.sqrt(np.abs(p) / 3), 1e-50)  # p = 0 is the limit of either branch
    z = np.abs(q) / (2 * m**3)
    root = np.where(p > 0, np.sinh(np.arcsinh(z) / 3), np.cosh(np.arccosh(z + 0j) / 3).real)
    return np.copysign(2 * m * root, q)
