"""The reference back end."""

from collections.abc import Sequence

import numpy as np

from gputree.backends.binning import bin_in_steps
from gputree.backends.host_memory import free_host_bytes
from gputree.backends.numpy import binning, predict, shap
from gputree.backends.numpy.grower import NumpyGrower
from gputree.backends.protocol import Explainer, Misses, Query
from gputree.backends.sizing import batch_trees
from gputree.core.links import winners
from gputree.core.records import Channels, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import BIN, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

BATCH_BUDGET_BYTES = 1 << 20


class NumpyBackend(Explainer):
    resident = None

    def free_bytes(self) -> float:
        return free_host_bytes()

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        return bin_in_steps(self, table, max_bins, given_bins)

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._binned = np.empty((n_rows, n_features), BIN)
        return binning.sampled_rows(n_rows)

    def cut_columns(self, sample: Table, max_bins: int) -> Bins:
        return binning.cut_columns(sample, max_bins)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(table, bins, features, self._binned)

    def holding(self, cells: Sequence[Array]) -> "NumpyBackend":
        other = NumpyBackend()
        other._binned = np.concatenate(cells)
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        return batch_trees(BATCH_BUDGET_BYTES, len(self._binned), channels, n_trees, 1), 1

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> NumpyGrower:
        return NumpyGrower(self._binned, bins, targets, n_trees)

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        leaves = np.concatenate([predict.find_leaves(tree, table.read(span)) for span in table.chunks()])
        return leaves if answers is None else answers[leaves]

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Array:
        predictions = predict.predict_ensemble(ensemble, table, query)
        return predictions if query.answers is None else query.answers[winners(query.link, predictions)]

    def shap_values(self, model: Additive, table: Table, has_pairs: bool) -> Array:
        return shap.shap_values(model, table, has_pairs)
