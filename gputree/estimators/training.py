"""From checked examples to a grown tree."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.binning import bin_table
from gputree.backends.selection import backend_for_fit, open_backend, readable_by
from gputree.core.targets import class_targets, regression_targets
from gputree.core.types import Array
from gputree.data.categories import bin_categories
from gputree.data.schema import Schema
from gputree.data.table import Table
from gputree.estimators.parameters import resolve_limits, resolve_seed
from gputree.estimators.progress import level_progress
from gputree.growth.scheduler import grow_tree
from gputree.model.fitted import FittedModel


class Examples(NamedTuple):
    table: Table  # its categories are still codes into the schema's levels
    schema: Schema
    y: Array  # indices into `classes`, or float64
    weights: Array | None
    classes: Array | None

    def take_rows(self, rows: Array) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(table=self.table.take_rows(rows), y=self.y[rows], weights=weights)

    def without_weightless_rows(self) -> "Examples":
        if self.weights is None or self.weights.all():
            return self
        if not self.weights.any():
            raise ValueError("Every row has a weight of zero, so there is nothing to learn from.")
        return self.take_rows(np.flatnonzero(self.weights))


class Grown(NamedTuple):
    model: FittedModel
    source: Any  # the examples' columns, read as this model reads them
    n_bins: Array
    n_drawn_features: int

    def leaves_of(self, examples: Examples, n_jobs: int | None) -> Array:
        """The leaves of other rows of the table that the tree was grown on."""
        with open_backend(self.model.backend, n_jobs) as backend:
            return backend.predict(self.model.tree, replace(examples.table, source=self.source), None)


def grow(examples: Examples, parameters: dict[str, Any], criterion: int) -> Grown:
    if examples.classes is None:
        targets = regression_targets(examples.y, examples.weights)
    else:
        targets = class_targets(examples.y, len(examples.classes), examples.weights)
    limits = resolve_limits(parameters, criterion, targets, examples.schema)
    max_bins = int(parameters["max_bins"])
    table, schema = bin_categories(examples.table, examples.schema, targets, max_bins)
    seed = resolve_seed(parameters["random_state"]) if limits.search.max_features < table.n_features else 0
    name = backend_for_fit(parameters["backend"], table)
    with (
        open_backend(name, parameters["n_jobs"]) as backend,
        level_progress(parameters["verbose"], table.n_rows, limits.max_depth) as on_level,
    ):
        table = readable_by(name, table)
        bins = bin_table(backend, table, max_bins)
        tree = grow_tree(backend, bins, targets, limits, seed, on_level)
    return Grown(
        FittedModel(tree, schema, examples.classes, name),
        table.source,
        bins.n_bins,
        limits.search.max_features,
    )
