"""The little that code needs in order to run on a card's arrays as well as on NumPy's."""

import sys
from typing import Any

import numpy as np


def namespace(array: Any) -> Any:
    """The library that an array belongs to."""
    if isinstance(array, np.ndarray):
        return np
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]


def vecdot(left: Any, right: Any) -> Any:
    """`numpy.vecdot`, which CuPy lacks. There one long sum is quick only as a sum over all axes."""
    if isinstance(left, np.ndarray):
        return np.vecdot(left, right)
    products = left * right
    if products.size == products.shape[-1]:
        return products.sum().reshape(products.shape[:-1])
    return products.sum(axis=-1)
