"""The CPU's predictions and SHAP values, with the rows shared out among threads."""

import numpy as np

from gputree.backends.cpu.predict import shap, walks
from gputree.backends.protocol import Query
from gputree.core.threads import map_on_threads
from gputree.core.types import NODE, Array
from gputree.data.table import Table, spans
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# A task does at least enough to pay for handing it over, and at most what Ctrl-C may wait for.
WALKS_PER_TASK = 1 << 14, 1 << 22  # rows times trees
SHAP_NODES_PER_TASK = 20_000, 2_000_000  # rows times nodes


class CpuPredictor:
    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        like = np.empty(0, NODE) if answers is None else answers
        output = np.empty((table.n_rows, *like.shape[1:]), like.dtype)

        def predict_chunk(span: slice) -> None:
            leaves = walks.find_leaves(tree, table.read(span))
            output[span] = leaves if answers is None else answers.take(leaves, axis=0)

        map_on_threads(predict_chunk, table.chunks(), self._n_threads)
        return output

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Array:
        def predict_chunk(span: slice) -> Array:
            predictions = walks.predict_chunk(ensemble, table.read(span), query, span.start, table.n_rows)
            return predictions if query.answers is None else query.answers[predictions.argmax(axis=1)]

        tasks = self._tasks(table, len(ensemble), WALKS_PER_TASK)
        return np.concatenate(map_on_threads(predict_chunk, tasks, self._n_threads))

    def shap_values(self, model: Additive, table: Table) -> Array:
        cells = np.array(table.read(slice(None)), np.float64, order="C")
        values = np.zeros((*cells.shape, len(model.baseline)))
        for tree, column in model.trees():
            prepared = shap.ShapTree.of(tree)._replace(value=tree.value * model.share)
            spans = self._tasks(table, tree.node_count, SHAP_NODES_PER_TASK)
            tasks = [(prepared, cells[span], column, values[span]) for span in spans]
            map_on_threads(lambda task: shap.add_shap_values(*task), tasks, self._n_threads)
        return values

    def _tasks(self, table: Table, work_per_row: int, work_per_task: tuple[int, int]) -> list[slice]:
        fewest, most = (work // work_per_row + 1 for work in work_per_task)
        even_share = -(-table.n_rows // self._n_threads)
        return spans(table.n_rows, min(max(even_share, fewest), most, table.chunk_rows))
