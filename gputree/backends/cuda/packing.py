"""Launches `kernels/packing.cu`. What comes down is the model's own arrays."""

from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cuda.device import Device
from gputree.backends.cuda.resident import ResidentGrower
from gputree.core.types import Array
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.tree import FIELD_TYPES, Tree

# The fields of `Stepping` in packing.cu, outside boosting.
NO_STEPPING: dict[str, Any] = dict.fromkeys(
    ["step_routes", "step_values", "watch_routes", "overflow", "renewed"]
)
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
    """Puts batch after batch of a grower's trees into one room. The caller counts the batches there."""

    def __init__(self, device: Device, grower: ResidentGrower, most_batches: int) -> None:
        self._device, self._grower, self._launch = device, grower, grower.stages.launch
        dtype = grower.stages.dtype("Sizes")
        self._launch.stand(
            tree_sizes=device.empty((grower.n_trees,), dtype),
            tree_starts=device.empty((grower.n_trees,), dtype),
            packed=device.zeros((most_batches + 1,), dtype),
            leaf_outputs=grower.leaf_outputs,
        )

    def place(self, n_handed_over: int) -> None:
        """The grower's trees, after those of the earlier rounds that have not been handed over."""
        with self._device.stage("packing"):
            self._launch.per_block("place_nodes", self._grower.n_trees, n_levels=self._grower.n_levels)
            self._launch.per_block("place_trees", 1, n_handed_over=n_handed_over)

    def sizes(self, n_batches: int) -> Sizes:
        return Sizes(
            *self._device.download(self._launch["packed"].rows(n_batches, n_batches + 1))[0].tolist()
        )

    def trees(self, n_values: int) -> list[Tree]:
        """The one batch that has been placed, in full."""
        device, sizes = self._device, self.sizes(1)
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

    def make_room(self, *extremes: Sizes) -> None:
        """For an ensemble's arrays at any of these sizes, in place of the last room."""
        self._launch.stand(**dict.fromkeys(ENSEMBLE_FIELDS))
        for name, (dtype, _) in ENSEMBLE_FIELDS.items():
            length = max(sizes.length(name) for sizes in extremes)
            self._launch.stand(**{name: self._device.empty((length,), dtype)})

    def write(self, **stepping: Any) -> None:
        """The batch that was placed last, as part of an ensemble."""
        with self._device.stage("packing"):
            self._launch.over_threads("write_ensemble", self._grower.most_nodes, **stepping)

    def ensemble(self, sizes: Sizes, baseline: Array, link: int) -> Ensemble:
        arrays = {
            name: self._device.download(self._launch[name].rows(0, sizes.length(name)))
            for name in ENSEMBLE_FIELDS
        }
        return Ensemble(**arrays, baseline=baseline, link=link)
