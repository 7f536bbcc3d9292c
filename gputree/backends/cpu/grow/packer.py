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
    finish_values,
    list_levels,
    pack_tree,
    write_step,
)
from gputree.backends.cpu.grow.books import Books
from gputree.backends.cpu.native.team import Team
from gputree.core.types import NODE, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.tree import FIELD_TYPES, Tree


class Packer:
    """Its team must be at work."""

    def __init__(self, books: Books, bins: Bins, team: Team) -> None:
        self._team = team
        self._n_values = max(books.growth.n_classes, 1)
        self._sizes, self._n_packed, self._room = np.zeros((3, len(UNITS)), np.int64)
        self._tree_room = 0, 0
        self._packed = {name: np.empty(0, dtype) for name, (dtype, _) in ENSEMBLE_FIELDS.items()}
        self._assembly = Assembly(
            books=books,
            edges=np.ascontiguousarray(bins.edges),
            lossless=bins.lossless.astype(np.uint8),
            order=np.empty(0, NODE),
            sizes=self._sizes,
            n_packed=self._n_packed,
        )

    def tree(self, root: int) -> Tree:
        n_nodes, n_categories = self._list_levels(root)
        arrays = self._make_tree_room(n_nodes, n_categories)
        self._write_tree(n_nodes)
        self._tree_room = 0, 0  # the tree keeps it
        return Tree(**arrays)

    def pack(self, root: int, first_column: int = 0) -> bool:
        """Add a tree to the ensemble, and return whether its values are finite."""
        n_nodes, n_categories = self._list_levels(root)
        if n_nodes > self._tree_room[0] or n_categories > self._tree_room[1]:
            self._make_tree_room(n_nodes + n_nodes // 4, 2 * n_categories)
        if ((needed := self._n_packed + self._sizes) > self._room).any():
            self._room = np.maximum(self._room, needed + needed // 2)
            for name, (dtype, unit) in ENSEMBLE_FIELDS.items():
                kept, self._packed[name] = self._filled(name), np.empty(self._room[UNITS.index(unit)], dtype)
                self._packed[name][: len(kept)] = kept
            self._assembly.update(ensemble=EnsembleArrays(**self._packed))
        self._write_tree(n_nodes)
        return bool(pack_tree(self._assembly, first_column))

    def take_ensemble(self, baseline: Array, link: int) -> Ensemble:
        """The trees packed since the last call."""
        arrays = {name: self._filled(name).copy() for name in ENSEMBLE_FIELDS}
        self._n_packed[:] = 0
        return Ensemble(**arrays, baseline=baseline, link=link)

    def _filled(self, name: str) -> Array:
        return self._packed[name][: self._n_packed[UNITS.index(ENSEMBLE_FIELDS[name][1])]]

    def _list_levels(self, root: int) -> tuple[int, int]:
        if len(self._assembly.order) < (n_nodes := self._assembly.books.node_capacity):
            block_starts = np.empty((n_nodes // BLOCK_NODES + 1, 2), np.int64)
            self._assembly.update(order=np.empty(n_nodes, NODE), block_starts=block_starts)
        list_levels(self._assembly, root)
        return int(self._sizes[NODES]), int(self._sizes[CATEGORIES])

    def _write_tree(self, n_nodes: int) -> None:
        self._team.run(write_step, self._assembly, -(-n_nodes // BLOCK_NODES))
        finish_values(self._assembly)

    def _make_tree_room(self, n_nodes: int, n_categories: int) -> dict[str, Array]:
        shapes = {"value": (n_nodes, 1, self._n_values), "category_branch": (n_categories,)}
        arrays = {name: np.empty(shapes.get(name, n_nodes), dtype) for name, dtype in FIELD_TYPES.items()}
        self._assembly.update(tree=TreeArrays(**arrays))
        self._tree_room = n_nodes, n_categories
        return arrays
