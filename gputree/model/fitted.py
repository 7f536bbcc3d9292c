"""All that a fit leaves behind."""

import hashlib
import json
from typing import NamedTuple

from gputree.core.types import Array
from gputree.model.tree import Tree, arrays_of


class FittedModel(NamedTuple):
    tree: Tree
    n_features: int
    feature_names: list[str] | None
    classes: Array | None  # None for regression
    backend: str

    def fingerprint(self) -> str:
        """Column names and row counts are left out: a weight of 3 teaches what three copies do."""
        classes = None if self.classes is None else self.classes.tolist()
        digest = hashlib.sha256(json.dumps([self.n_features, classes], default=str).encode())
        for name, array in arrays_of(self.tree).items():
            if name != "n_node_samples":
                digest.update(little_endian(array).data)
        return digest.hexdigest()


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
