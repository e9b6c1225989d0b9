"""Nests of tuples and dicts whose leaves are arrays with a leading axis of fits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, choose, is_all


def map_leaves[Tree](function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    nests: Any = (tree, *others)
    if isinstance(tree, np.ndarray):
        return function(*nests)
    if isinstance(tree, dict):
        assert all(nest.keys() == tree.keys() for nest in nests), "a leaf would be lost"
        return {key: map_leaves(function, *(nest[key] for nest in nests)) for key in tree}  # type: ignore[return-value]
    branches = [map_leaves(function, *parts) for parts in zip(*nests, strict=True)]
    return getattr(tree, "_make", tuple)(branches)  # type: ignore[return-value]


def leaves(tree: Any) -> list[Array]:
    found: list[Array] = []
    map_leaves(found.append, tree)
    return found


def take[Tree](tree: Tree, fits: Any) -> Tree:
    """The given fits of every leaf."""
    return map_leaves(lambda leaf: leaf[fits], tree)


def join[Tree](*trees: Tree) -> Tree:
    """The fits of several trees, one after another."""
    return trees[0] if len(trees) == 1 else map_leaves(lambda *parts: np.concatenate(parts), *trees)


def prefer[Tree](condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """For each fit, `chosen` where the condition holds."""
    if is_all(condition):
        return chosen
    return map_leaves(lambda new, old: choose(condition, new, old), chosen, otherwise)
