"""The CPU's predictions and SHAP values, with the rows shared out among threads."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.backends.cpu.predict import shap
from gputree.backends.cpu.predict.descent import BLOCK_ROWS, add_by_descent
from gputree.backends.cpu.predict.nodes import link_rows
from gputree.backends.cpu.predict.plans import plan_of, walked_tree
from gputree.backends.cpu.predict.walks import Voting, WalkedTrees, add_by_walk, find_leaves
from gputree.backends.protocol import Explainer, Query
from gputree.backends.treeshap import values_shape
from gputree.core.bags import Bags
from gputree.core.links import winners
from gputree.core.threads import map_on_threads
from gputree.core.types import NODE, Array
from gputree.data.table import CHUNK_CELLS, Table, spans
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# A task does at least enough to pay for handing it over, and at most what Ctrl-C may wait for.
WALKS_PER_TASK = 1 << 14, 1 << 22  # rows times trees
DESCENTS_PER_TASK = 1 << 17, 1 << 24  # rows times pieces
SHAP_NODES_PER_TASK = 1 << 16, 1 << 23  # rows times nodes and values
# Few rows go one at a time, while that is quicker than setting up blocks: from the first number of them for
# many trees, to the second for few. A sparse table is made dense for that if it is small.
FEW_ROWS, FEW_WALKS, FEW_SPARSE_CELLS = (24, 128), 6000, 1 << 14


class CpuPredictor(Explainer):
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
            return scores if query.answers is None else query.answers.take(winners(query.link, scores), 0)

        parts = map_on_threads(predict_span, tasks, self._n_threads)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def shap_values(self, model: Additive, table: Table, has_pairs: bool) -> Array:
        values = np.zeros(values_shape(model, table.n_rows, has_pairs))

        def explain(group: shap.ShapGroup, span: slice) -> None:
            shap.add_shap_values(group, table.read(span), values[span])

        for group in shap.shap_groups(model):
            work_per_row = group.n_nodes * group.n_values + values[0].size
            tasks = self._tasks(table, work_per_row, SHAP_NODES_PER_TASK, shap.LANES)
            map_on_threads(partial(explain, group), tasks, self._n_threads)
        return values

    def _way(
        self, ensemble: Ensemble, table: Table, query: Query
    ) -> tuple[Callable[[slice, Array], object], list[slice]]:
        """What turns some rows' first scores into their predictions, and the rows of each task."""
        plan = plan_of(ensemble)
        if query.bags is None and _has_few_rows(table, len(ensemble)):
            score = partial(plan.score_few, query.link)
            return lambda span, scores: score(table.read(span).copy("C"), scores), table.chunks()
        tasks = self._tasks(table, len(ensemble), WALKS_PER_TASK)
        if query.bags is not None:
            bags = query.bags.placed(table.n_rows)
            return partial(_out_of_bag, plan.trees, bags, ensemble.unit, table), tasks
        if descent := plan.descent_for(table):
            tasks = self._tasks(table, descent.n_pieces, DESCENTS_PER_TASK, BLOCK_ROWS)
        add = partial(add_by_descent, descent) if descent else partial(add_by_walk, plan.trees)

        def predict(span: slice, scores: Array) -> None:
            add(table, span, scores)
            link_rows(query.link, scores, *scores.shape, len(ensemble) * ensemble.unit)

        return predict, tasks

    def _tasks(
        self, table: Table, work_per_row: int, work_per_task: tuple[int, int], multiple: int = 1
    ) -> list[slice]:
        """As many of them for each thread, unless they would be too small."""
        fewest, most = (work // work_per_row + 1 for work in work_per_task)
        most = min(most, _chunk_rows(table))
        n_tasks = max(-(-table.n_rows // (most * self._n_threads)), 1) * self._n_threads
        n_rows = max(-(-table.n_rows // n_tasks), min(fewest, most))
        return spans(table.n_rows, n_rows + -n_rows % multiple)


def _has_few_rows(table: Table, n_trees: int) -> bool:
    if table.is_sparse and table.n_rows * table.n_features > FEW_SPARSE_CELLS:
        return False
    return table.n_rows <= min(FEW_ROWS[0] + FEW_WALKS // n_trees, FEW_ROWS[1])


def _chunk_rows(table: Table) -> int:
    if not table.is_sparse:
        return table.chunk_rows
    matrix = table.source.matrix
    return CHUNK_CELLS // (matrix.nnz // matrix.shape[0] + 1) + 1


def _out_of_bag(
    trees: WalkedTrees, bags: Bags, unit: float, table: Table, span: slice, scores: Array
) -> None:
    voting = Voting.of(bags, span)
    add_by_walk(trees, table, span, scores, voting)
    with np.errstate(invalid="ignore"):  # a row that no tree votes on
        scores /= (voting.votes * unit)[:, None]
