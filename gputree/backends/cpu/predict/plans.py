"""How an ensemble is best predicted, and what that needs, made once and kept for as long as it lives."""

from functools import cached_property
from weakref import WeakKeyDictionary, proxy

import numpy as np

from gputree.backends.cpu.predict.descent import Descent, Terms
from gputree.backends.cpu.predict.tops import BLOCK_ROWS, MAX_SPLITS, Tops
from gputree.backends.cpu.predict.walks import HeadStart, WalkedTrees
from gputree.core.links import AVERAGE
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Nanoseconds, roughly, on a Zen 5 core. They only choose between ways that give the same bits.
WALKED_LEVEL_NS = 2.0  # for one row
STEP_NS = 5.0  # for a block of rows
CELL_NS, ENTRY_NS, SPARSE_RUN_NS = 2.0, 10.0, 60.0  # binning; the last is for a block
PREPARATION_NS, PREPARED_NODE_NS = 700_000.0, 100.0
# With more classes, a forest's leaves have mostly zeros, and are better read one by one.
MAX_TERMS_PER_TREE = 16


class Plan:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = proxy(ensemble)
        n_splits = np.minimum(ensemble.node_count // 2, MAX_SPLITS)
        # A lopsided tree's rows mostly have further to go.
        self._walk_ns = WALKED_LEVEL_NS * float(np.log2(n_splits + 1).sum())
        self._unpaid_ns = PREPARATION_NS + PREPARED_NODE_NS * 2 * int(n_splits.sum())

    def gains_by_descent(self, table: Table) -> bool:
        """Rows are walked until that has taken as long as preparing for vectors does."""
        self._unpaid_ns -= table.n_rows * self._walk_ns
        if self._unpaid_ns > 0:
            return False
        n_blocks, tops = -(-table.n_rows // BLOCK_ROWS), self._tops
        binning_ns = table.n_rows * tops.n_features * CELL_NS
        if table.is_sparse:
            matrix = table.source.matrix
            n_entries = table.n_rows * matrix.nnz / matrix.shape[0]
            binning_ns = n_entries * ENTRY_NS + n_blocks * tops.n_features * SPARSE_RUN_NS
        return binning_ns + n_blocks * tops.most_steps * STEP_NS < table.n_rows * self._walk_ns

    @cached_property
    def trees(self) -> WalkedTrees:
        return WalkedTrees.of(self._ensemble)

    @cached_property
    def descent(self) -> Descent:
        return Descent.of(self._tops.steps())

    @cached_property
    def ending(self) -> Terms | HeadStart:
        """What follows the descent."""
        terms_per_tree = len(self._ensemble.baseline) if self._ensemble.link == AVERAGE else 1
        if self._tops.are_whole and terms_per_tree <= MAX_TERMS_PER_TREE:
            return Terms.of(self._ensemble, self._tops)
        return HeadStart.of(self._tops)

    @cached_property
    def _tops(self) -> Tops:
        return Tops(self._ensemble)


_PLANS: WeakKeyDictionary[Ensemble, Plan] = WeakKeyDictionary()
_LONE_TREES: WeakKeyDictionary[Tree, WalkedTrees] = WeakKeyDictionary()


def plan_of(ensemble: Ensemble) -> Plan:
    return _PLANS.get(ensemble) or _PLANS.setdefault(ensemble, Plan(ensemble))


def walked_tree(tree: Tree) -> WalkedTrees:
    return _LONE_TREES.get(tree) or _LONE_TREES.setdefault(tree, WalkedTrees.of_tree(tree))
