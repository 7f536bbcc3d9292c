"""The CPU's predictions and SHAP values, with the rows shared out among threads."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.backends.cpu.predict import few_rows, shap
from gputree.backends.cpu.predict.descent import Descent, Terms, add_terms, find_slots
from gputree.backends.cpu.predict.nodes import link_rows
from gputree.backends.cpu.predict.plans import plan_of, walked_tree
from gputree.backends.cpu.predict.tops import BLOCK_ROWS
from gputree.backends.cpu.predict.walks import (
    ALL_VOTE,
    FROM_THE_ROOT,
    HeadStart,
    LeafSumming,
    Voting,
    WalkedTrees,
    add_leaves,
    find_leaves,
)
from gputree.backends.protocol import Query
from gputree.core.bags import Bags
from gputree.core.threads import map_on_threads
from gputree.core.types import NODE, Array
from gputree.data.table import CHUNK_CELLS, Table, spans
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# A task does at least enough to pay for handing it over, and at most what Ctrl-C may wait for.
WALKS_PER_TASK = 1 << 14, 1 << 22  # rows times trees
DESCENTS_PER_TASK = 1 << 17, 1 << 21  # the same; each takes a byte
SHAP_NODES_PER_TASK = 20_000, 2_000_000  # rows times nodes
# Up to so many rows, the trees walk together instead, and a small sparse table is made dense for that.
FEW_ROWS, FEW_SPARSE_CELLS = 24, 1 << 14


class CpuPredictor:
    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        like, walked = np.empty(0, NODE) if answers is None else answers, walked_tree(tree)
        output = np.empty((table.n_rows, *like.shape[1:]), like.dtype)

        def predict_span(span: slice) -> None:
            leaves = find_leaves(walked, table, span)
            output[span] = leaves if answers is None else answers.take(leaves, axis=0)

        map_on_threads(predict_span, self._tasks(table, 1, WALKS_PER_TASK), self._n_threads)
        return output

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Array:
        predict, tasks = self._way(ensemble, table, query)

        def predict_span(span: slice) -> Array:
            scores = ensemble.baseline[None].repeat(span.stop - span.start, axis=0)
            if query.offsets is not None:
                scores[:, -query.offsets.shape[1] :] += query.offsets[span]
            predict(span, scores)
            return scores if query.answers is None else query.answers.take(scores.argmax(axis=1), axis=0)

        parts = map_on_threads(predict_span, tasks, self._n_threads)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def shap_values(self, model: Additive, table: Table) -> Array:
        cells = np.array(table.read(slice(None)), np.float64, order="C")
        values = np.zeros((*cells.shape, len(model.baseline)))
        for tree, column in model.trees():
            prepared = shap.ShapTree.of(tree)._replace(value=tree.value * model.share)
            own_spans = self._tasks(table, tree.node_count, SHAP_NODES_PER_TASK)
            tasks = [(prepared, cells[span], column, values[span]) for span in own_spans]
            map_on_threads(lambda task: shap.add_shap_values(*task), tasks, self._n_threads)
        return values

    def _way(
        self, ensemble: Ensemble, table: Table, query: Query
    ) -> tuple[Callable[[slice, Array], object], list[slice]]:
        """What turns some rows' first scores into their predictions, and the rows of each task."""
        is_small = not table.is_sparse or table.n_rows * table.n_features <= FEW_SPARSE_CELLS
        if query.bags is None and table.n_rows <= FEW_ROWS and is_small:
            score = few_rows.scorer(ensemble, query.link)
            return lambda span, scores: score(table.read(span).copy("C"), scores), table.chunks()
        plan, tasks = plan_of(ensemble), self._tasks(table, len(ensemble), WALKS_PER_TASK)
        if query.bags is not None:
            return partial(_out_of_bag, plan.trees, query.bags.placed(table.n_rows), ensemble, table), tasks
        add = partial(_walk, plan.trees, FROM_THE_ROOT, None, ALL_VOTE)
        if plan.gains_by_descent(table):
            add = partial(_descend, plan.descent, plan.ending, plan.trees)
            sizes = DESCENTS_PER_TASK if isinstance(plan.ending, Terms) else WALKS_PER_TASK
            tasks = self._tasks(table, len(ensemble), sizes, BLOCK_ROWS)

        def predict(span: slice, scores: Array) -> None:
            add(table, span, scores)
            link_rows(query.link, scores, *scores.shape, len(ensemble) * ensemble.walk.unit)

        return predict, tasks

    def _tasks(
        self, table: Table, work_per_row: int, work_per_task: tuple[int, int], multiple: int = 1
    ) -> list[slice]:
        """As many of them for each thread, unless they would be too small."""
        fewest, most = (work // work_per_row + 1 for work in work_per_task)
        most = min(most, _chunk_rows(table))
        n_tasks = -(-table.n_rows // (most * self._n_threads)) * self._n_threads
        n_rows = max(-(-table.n_rows // n_tasks), min(fewest, most))
        return spans(table.n_rows, n_rows + -n_rows % multiple)


def _chunk_rows(table: Table) -> int:
    if not table.is_sparse:
        return table.chunk_rows
    matrix = table.source.matrix
    return CHUNK_CELLS // (matrix.nnz // matrix.shape[0] + 1) + 1


def _descend(
    descent: Descent, ending: Terms | HeadStart, trees: WalkedTrees, table: Table, span: slice, scores: Array
) -> None:
    slots = find_slots(descent, table, span)
    if isinstance(ending, Terms):
        add_terms(ending, slots, *scores.shape, scores)
    else:
        _walk(trees, ending, slots, ALL_VOTE, table, span, scores)


def _walk(
    trees: WalkedTrees,
    head_start: HeadStart,
    slots: Array | None,
    voting: Voting,
    table: Table,
    span: slice,
    scores: Array,
) -> None:
    summing = LeafSumming(
        trees=trees,
        head_start=head_start,
        slots=0 if slots is None else slots,
        voting=voting,
        n_columns=scores.shape[1],
        scores=scores,
    )
    add_leaves(summing, table, span)


def _out_of_bag(
    trees: WalkedTrees, bags: Bags, ensemble: Ensemble, table: Table, span: slice, scores: Array
) -> None:
    voting = Voting.of(bags, span)
    _walk(trees, FROM_THE_ROOT, None, voting, table, span, scores)
    with np.errstate(invalid="ignore"):  # a row that no tree votes on
        scores /= (voting.votes * ensemble.walk.unit)[:, None]
