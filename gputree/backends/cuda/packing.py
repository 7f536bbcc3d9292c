"""Launches `kernels/packing.cu`. What comes down is the model's own arrays."""

from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.resident import ResidentGrower
from gputree.model.collection import Collection
from gputree.model.ensemble import ENSEMBLE_FIELDS
from gputree.model.tree import FIELD_TYPES, Tree

# The fields of `Stepping` in packing.cu, outside boosting.
NO_STEPPING: dict[str, Any] = dict.fromkeys(["step_routes", "step_values", "overflowed"])
NO_STEPPING |= {"learning_rate": 1.0, "max_step": np.inf, "first_column": 0}


class Sizes(NamedTuple):
    """As in packing.cu."""

    trees: int
    nodes: int
    entries: int
    categories: int

    def length(self, field: str) -> int:
        """Of one of an ensemble's arrays."""
        n_splits = (self.nodes - self.trees) // 2
        return {
            "tree": self.trees,
            "node": self.nodes,
            "split": n_splits,
            "leaf": self.nodes - n_splits,
            "category": self.categories,
            "entry": self.entries,
        }[ENSEMBLE_FIELDS[field][1]]


class Packer:
    """Puts a grower's trees after those that it has placed since it was last emptied."""

    def __init__(self, device: Device, grower: ResidentGrower) -> None:
        self._device, self._grower, self._launch = device, grower, grower.stages.launch
        dtype = grower.stages.dtype("Sizes")
        self._launch.stand(
            tree_sizes=device.empty((grower.n_trees,), dtype),
            tree_starts=device.empty((grower.n_trees,), dtype),
            packed=device.zeros((1,), dtype),
        )
        self._output: dict[str, DeviceArray] = {}

    def place(self) -> None:
        with self._device.stage("packing"):
            self._launch.per_block("place_nodes", self._grower.n_trees, n_levels=self._grower.n_levels)
            self._launch.per_block("place_trees", 1)

    def sizes(self) -> Sizes:
        return Sizes(*self._device.download(self._launch["packed"])[0].tolist())

    def trees(self, n_values: int) -> list[Tree]:
        """The one batch that has been placed, in full."""
        device, sizes = self._device, self.sizes()
        tree_starts = device.download(self._launch["tree_starts"])
        shapes = {"value": (sizes.nodes, 1, n_values), "category_branch": (sizes.categories,)}
        output: dict[str, Any] = {
            name: device.empty(shapes.get(name, (sizes.nodes,)), dtype) for name, dtype in FIELD_TYPES.items()
        }
        with device.stage("packing"):
            self._launch.over_threads("write_trees", sizes.nodes, **output)
        by_tree = {
            name: np.split(
                device.download(array),
                tree_starts["categories" if name == "category_branch" else "nodes"][1:],
            )
            for name, array in output.items()
        }
        return [Tree(*arrays) for arrays in zip(*by_tree.values(), strict=True)]

    def make_room(self, lengths: dict[str, int]) -> None:
        """For an ensemble's arrays. What the last room held must have been handed over."""
        self._launch.stand(**dict.fromkeys(ENSEMBLE_FIELDS))
        self._output = {
            name: self._device.empty((lengths[name],), dtype) for name, (dtype, _) in ENSEMBLE_FIELDS.items()
        }
        self._launch.stand(**self._output)

    def write(self, renewed: DeviceArray | None = None) -> None:
        """The batch that was placed last, as part of an ensemble. Its leaves may be given their steps."""
        with self._device.stage("packing"):
            self._launch.over_threads("write_ensemble", self._grower.most_nodes, renewed=renewed)

    def hand_over(self, sizes: Sizes, collection: Collection) -> None:
        for name, array in self._output.items():
            length = sizes.length(name)
            self._device.download(array.rows(0, length), collection.more_of(name, length))

    def empty(self) -> None:
        self._device.fill(self._launch["packed"], 0)
