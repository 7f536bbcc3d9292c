"""All that a fit leaves behind."""

import hashlib
import json
from typing import Any, NamedTuple

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema
from gputree.model.tree import Tree, arrays_of


class FittedModel(NamedTuple):
    tree: Tree
    schema: Schema
    classes: Array | None  # None for regression
    backend: str

    def fingerprint(self) -> str:
        """Column names and row counts are left out: a weight of 3 teaches what three copies do."""
        classes = None if self.classes is None else self.classes.tolist()
        # A boolean column teaches what its zeros and ones do.
        features = [described(feature) for feature in self.schema.features]
        features = [[Kind.NUMBER] if feature == [Kind.BOOLEAN] else feature for feature in features]
        digest = hashlib.sha256(json.dumps([features, classes], default=str).encode())
        for name, array in arrays_of(self.tree).items():
            if name != "n_node_samples":
                digest.update(little_endian(array).data)
        return digest.hexdigest()


def described(feature: Feature) -> list[Any]:
    """A feature in plain values: its kind and, for categories, its levels and their bins."""
    if feature.levels is None or feature.bins is None:
        return [feature.kind]
    return [feature.kind, feature.levels.tolist(), feature.bins.tolist()]


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
