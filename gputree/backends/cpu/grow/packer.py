"""Room for finished trees, which the routines of assembly.py fill."""

import numpy as np

from gputree.backends.cpu.grow.assembly import (
    BLOCK_NODES,
    CATEGORIES,
    NODES,
    UNITS,
    Assembly,
    EnsembleArrays,
    TreeArrays,
    list_levels,
    pack_tree,
    write_tree,
)
from gputree.backends.cpu.grow.books import Books
from gputree.core.types import NODE, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.tree import FIELD_TYPES, Tree


class Writer:
    """Turns the nodes of some books into a tree's arrays."""

    def __init__(self, books: Books, bins: Bins) -> None:
        self.assembly = Assembly.scratch(
            books=books,
            edges=np.ascontiguousarray(bins.edges),
            lossless=bins.lossless.astype(np.uint8),
            order=0,
            n_values=books.growth.n_leaf_values,
            sizes=len(UNITS),
        )
        self._room = 0, 0

    def list_nodes(self) -> Array:
        """Returns the grown tree's sizes, by unit."""
        self.make_room_to_list()
        list_levels(self.assembly)
        return self.assembly.sizes

    def tree(self) -> Tree:
        """Its team must be at work."""
        sizes = self.list_nodes()
        arrays = self.make_room(sizes[NODES], sizes[CATEGORIES])
        write_tree(self.assembly)
        self._room = 0, 0  # the tree keeps it
        return Tree(**arrays)

    def pack_into(self, packer: "Packer") -> None:
        sizes = self.list_nodes()
        if sizes[NODES] > self._room[0] or sizes[CATEGORIES] > self._room[1]:
            self.make_room(sizes[NODES] + sizes[NODES] // 4, 2 * sizes[CATEGORIES])
        packer.make_room(sizes)
        write_tree(self.assembly)
        pack_tree(self.assembly, packer.packed, 0)

    def make_room_to_list(self) -> None:
        if len(self.assembly.order) < (n_nodes := self.assembly.books.node_capacity):
            block_starts = np.empty((n_nodes // BLOCK_NODES + 1, 2), np.int64)
            self.assembly.update(order=np.empty(n_nodes, NODE), block_starts=block_starts)

    def make_room(self, n_nodes: int, n_categories: int) -> dict[str, Array]:
        shapes = {"value": (n_nodes, 1, self.assembly.n_values), "category_branch": (n_categories,)}
        arrays = {name: np.empty(shapes.get(name, n_nodes), dtype) for name, dtype in FIELD_TYPES.items()}
        self.assembly.update(tree=TreeArrays(**arrays))
        self._room = n_nodes, n_categories
        return arrays


class Packer:
    """An ensemble's arrays, as they fill up."""

    def __init__(self) -> None:
        self._room = np.zeros(len(UNITS), np.int64)
        arrays = {name: np.empty(0, dtype) for name, (dtype, _) in ENSEMBLE_FIELDS.items()}
        self.packed = EnsembleArrays(**arrays, lengths=np.zeros(len(UNITS), np.int64))

    def make_room(self, sizes: Array) -> None:
        """For so much more, by unit."""
        if ((needed := self.packed.lengths + sizes) > self._room).any():
            room = np.maximum(self._room, needed + self.packed.lengths)
            for name, (dtype, unit) in ENSEMBLE_FIELDS.items():
                kept, longer = self._filled(name), np.empty(room[UNITS.index(unit)], dtype)
                longer[: len(kept)] = kept
                self.packed.update(**{name: longer})
            self._room = room

    def ensemble(self, baseline: Array, link: int) -> Ensemble:
        return Ensemble(
            **{name: self._filled(name).copy() for name in ENSEMBLE_FIELDS}, baseline=baseline, link=link
        )

    def empty(self) -> None:
        self.packed.lengths[:] = 0

    def _filled(self, name: str) -> Array:
        return getattr(self.packed, name)[: self.packed.lengths[UNITS.index(ENSEMBLE_FIELDS[name][1])]]
