"""The points at which every back end takes the integrals of TreeSHAP; see `cpu/predict/shap.py`."""

from functools import cache

import numpy as np

from gputree.core.types import Array
from gputree.model.tree import Tree


def quadrature_for(tree: Tree) -> tuple[Array, Array]:
    """Points between 0 and 1 and their weights, enough for the most features that a path can have."""
    return _gauss_legendre(min(tree.max_depth, len(np.unique(tree.feature)) - 1) // 2 + 1)


@cache
def _gauss_legendre(n_points: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2
