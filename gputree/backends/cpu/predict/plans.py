"""How an ensemble is best predicted, and what that needs, made once and kept for as long as it lives."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np

from gputree.backends.cpu.predict.descent import BLOCK_ROWS, OUTPUT_LANES, Descent
from gputree.backends.cpu.predict.few_rows import Scorer, scorer_of
from gputree.backends.cpu.predict.pieces import MAX_SPLITS, cut_into_pieces
from gputree.backends.cpu.predict.steps import most_steps
from gputree.backends.cpu.predict.walks import WalkedTrees
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Nanoseconds, roughly, on a Zen 5 core. They only choose between ways that give the same bits.
WALKED_LEVEL_NS, TERM_NS, CELL_NS = 3.0, 0.3, 2.5  # for a row
STEP_NS, SPARSE_FEATURE_NS = 5.0, 60.0  # for a block of rows
ENTRY_NS = 5.0
PREPARATION_NS, PREPARED_NODE_NS = 700_000.0, 100.0
WALKED_OUTPUT_NS, PREPARED_OUTPUT_NS = 0.5, 40.0  # of a vector leaf


class _Work(NamedTuple):
    """Of a descent."""

    n_features: int
    n_steps: int
    n_terms: int

    def nanoseconds(self, table: Table) -> float:
        block_ns, row_ns = self.n_steps * STEP_NS, self.n_terms * TERM_NS
        if table.is_sparse:
            block_ns += self.n_features * SPARSE_FEATURE_NS
            row_ns += table.source.matrix.nnz / table.source.matrix.shape[0] * ENTRY_NS
        else:
            row_ns += self.n_features * CELL_NS
        return -(-table.n_rows // BLOCK_ROWS) * block_ns + table.n_rows * row_ns


class Plan:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = proxy(ensemble)
        # Of balanced trees. In others, most rows have further to go.
        self._walk_ns = WALKED_LEVEL_NS * float(np.log2(ensemble.node_count + 1).sum())
        self._unpaid_ns = PREPARATION_NS + PREPARED_NODE_NS * len(ensemble.feature)
        if ensemble.has_vector_leaves:
            self._walk_ns += WALKED_OUTPUT_NS * len(ensemble) * ensemble.leaf_outputs
            self._unpaid_ns += PREPARED_OUTPUT_NS * len(ensemble.entry_value)

    def descent_for(self, table: Table) -> Descent | None:
        """None if the rows should walk, as they do until that has taken as long as preparing a descent."""
        walk_ns = table.n_rows * self._walk_ns
        self._unpaid_ns -= walk_ns
        if self._unpaid_ns > 0 or self._expected_work.nanoseconds(table) > walk_ns:
            return None
        descent = self._descent
        work = descent and _Work(descent.n_runs, len(descent.columns), descent.n_terms)
        return descent if work and work.nanoseconds(table) <= walk_ns else None

    @cached_property
    def score_few(self) -> Scorer:
        return scorer_of(self._ensemble)

    @cached_property
    def trees(self) -> WalkedTrees:
        return WalkedTrees.of(self._ensemble)

    @cached_property
    def _expected_work(self) -> _Work:
        ensemble = self._ensemble
        n_pieces = int((ensemble.node_count // 2 // (MAX_SPLITS + 1) + 1).sum())
        return _Work(
            int(np.count_nonzero(np.bincount(ensemble.feature.clip(0)))),
            int(most_steps(ensemble).sum()),
            n_pieces * -(-ensemble.leaf_outputs // (OUTPUT_LANES if ensemble.has_vector_leaves else 1)),
        )

    @cached_property
    def _descent(self) -> Descent | None:
        pieces = cut_into_pieces(self._ensemble)
        return pieces and Descent.of(self._ensemble, pieces)


_PLANS: WeakKeyDictionary[Ensemble, Plan] = WeakKeyDictionary()
_LONE_TREES: WeakKeyDictionary[Tree, WalkedTrees] = WeakKeyDictionary()


def plan_of(ensemble: Ensemble) -> Plan:
    return _PLANS.get(ensemble) or _PLANS.setdefault(ensemble, Plan(ensemble))


def walked_tree(tree: Tree) -> WalkedTrees:
    return _LONE_TREES.get(tree) or _LONE_TREES.setdefault(tree, WalkedTrees.of_tree(tree))
