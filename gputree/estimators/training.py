"""From checked examples to a binned table, and to a grown tree."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.checks import check_rules, check_table, check_targets
from gputree.backends.cuda.device import Device
from gputree.backends.protocol import Backend, Batch, Engine
from gputree.backends.selection import Fit, open_backend, open_for_fit
from gputree.backends.sparse_features import limits_for, renumbered, splittable_features
from gputree.backends.start_up import numpy_fit_seconds
from gputree.core.bags import Bags
from gputree.core.losses import Loss
from gputree.core.progress import Report, progress_bar
from gputree.core.records import FALLING, RISING, Limits
from gputree.core.targets import Targets
from gputree.core.threads import thread_count
from gputree.core.types import KEY, Array
from gputree.data.categories import CategoryRules, learn_categories
from gputree.data.cuts import Bins
from gputree.data.digest import digest_of, samples_of
from gputree.data.level_statistics import amounts_of
from gputree.data.outcomes import Outcomes
from gputree.data.schema import Schema
from gputree.data.sparse import as_sparse
from gputree.data.statistic_columns import widened
from gputree.data.table import Table
from gputree.estimators.parameters import limits_by_column, resolve_key, resolve_limits
from gputree.growth.engines import choose_engine
from gputree.model.fitted import Draws, FittedEnsemble, FittedModel
from gputree.model.tree import summed_upwards, sums_from_leaves

ROW_LIST_BYTES = 8


class Examples(NamedTuple):
    table: Table  # its categories are still codes into the schema's levels
    schema: Schema
    outcomes: Outcomes
    n_given_rows: int
    device: Device | None  # the open one that holds the table, and maybe the outcomes
    given_y: tuple[Any, Array | None]  # as the user holds it, and its rows unless it has them all

    @property
    def classes(self) -> Array | None:
        return self.outcomes.classes

    def targets(self, resampled: bool = False, fine: bool = False) -> Targets:
        return self.outcomes.targets(resampled, fine)

    def with_outcomes(self, outcomes: Outcomes) -> "Examples":
        """Those of some of the rows."""
        table = replace(self.table, n_rows=len(outcomes.y), rows=outcomes.rows)
        return self._replace(table=table, outcomes=outcomes)

    def take_rows(self, rows: Array) -> "Examples":
        return self.with_outcomes(self.outcomes.on_host().take_rows(rows))

    def read_as(self, ready: "Binned") -> "Examples":
        """With bins in place of codes, also in rows that were not binned."""
        return self._replace(table=replace(self.table, source=ready.source), schema=ready.schema)


def job_key(table: Table, parameters: dict[str, Any]) -> Hashable:
    """Equal for fits that are likely to need the same memory."""
    plain = {name: value for name, value in parameters.items() if isinstance(value, int | float | str)}
    plain.pop("random_state", None)
    return table.n_rows, table.n_features, table.on_device, *plain.items()


class Grown(NamedTuple):
    model: FittedModel
    source: Any  # the examples' columns, read as this model reads them
    n_bins: Array
    n_drawn_features: int
    table: Table  # as growth saw it, with statistics out of fold

    def leaves_of(self, examples: Examples, n_jobs: int | None) -> Array:
        """The leaves that `apply` finds for rows of the table that the tree was grown on."""
        return self.leaves_in(widened(replace(examples.table, source=self.source), self.model.schema), n_jobs)

    def leaves_in(self, table: Table, n_jobs: int | None) -> Array:
        with open_backend(self.model.backend, n_jobs, table) as backend:
            return backend.predict(self.model.tree, table, None)

    def class_rows_of(self, examples: Examples, n_jobs: int | None) -> Array:
        """(nodes, classes): how many of the rows each node holds."""
        tree, labels, n_classes = self.model.tree, examples.outcomes.y, self.model.tree.value.shape[2]
        if examples.device is None:
            return sums_from_leaves(tree, self.leaves_of(examples, n_jobs), None, labels, n_classes)
        from gputree.backends.cuda.predict import count_leaf_classes

        return summed_upwards(
            tree, count_leaf_classes(examples.device, tree, examples.table, labels, n_classes)
        )


class Binned(NamedTuple):
    """An open back end that holds the binned table."""

    backend: Backend
    name: str
    engine: Engine
    table: Table  # with the columns that trees split on, and statistics out of fold
    source: Any  # the examples' features, read as the model reads them
    schema: Schema
    bins: Bins
    limits: Limits
    report: Report
    features: Array | None  # if given, the back end holds only these, and the bins and limits are theirs

    def table_of(self, part: Examples) -> Table:
        """Any rows of the same source. Those that were not binned get the statistics of all that were."""
        return replace(self.table, n_rows=part.table.n_rows, rows=part.table.rows)


@contextmanager
def binned(
    examples: Examples,
    targets: Targets,
    limits: Limits,
    parameters: dict[str, Any],
    state_bytes: int = ROW_LIST_BYTES,
    trees_per_round: int = 1,
    may_skip_features: bool = False,
    *,
    card_state_bytes: int | None = None,
    loss: Loss | None = None,
    offsets: Array | None = None,
) -> Iterator[Binned]:
    """`state_bytes` is the least that a tree needs for each row. Boosting grows `trees_per_round` at once.

    Statistics of levels come from the examples alone, with regard to a booster's `loss` and their `offsets`.
    """
    max_bins, n_threads = int(parameters["max_bins"]), thread_count(parameters["n_jobs"])
    is_monotonic = np.isin(limits.search.roles, (FALLING, RISING))
    by_feature, schema, out_of_fold = learn_categories(
        examples.table,
        examples.schema,
        CategoryRules(int(parameters["max_categories"]), max_bins, is_monotonic),
        lambda: amounts_of(examples.outcomes.on_host(), loss, offsets),
        n_threads,
    )
    table = whole = as_sparse(widened(by_feature, schema, out_of_fold, n_threads))
    limits = limits_by_column(limits, schema)
    given_bins = np.array([feature.n_bins for feature in schema.features])[schema.owners] * schema.has_subsets
    features = splittable_features(table, limits) if may_skip_features else None
    if features is not None:
        table, limits = table.take_features(features), limits_for(features, limits)
        given_bins = given_bins[features]
    n_estimators = parameters.get("n_estimators", 1)
    job = Fit(
        requested=parameters["backend"],
        table=table,
        n_trees=n_estimators,
        numpy_seconds=numpy_fit_seconds(table, limits, n_estimators * trees_per_round),
        state_bytes=state_bytes * trees_per_round,
        card_state_bytes=card_state_bytes or state_bytes * trees_per_round,
        # A booster's histograms have two sums, however many classes there are.
        channels=replace(targets.channels, n_classes=2) if loss else targets.channels,
        n_jobs=parameters["n_jobs"],
        key=job_key(table, parameters),
        device=examples.device,
    )
    with open_for_fit(job) as (backend, name), progress_bar(parameters["verbose"]) as report:
        check_table(table)
        check_targets(targets, table.n_rows)
        check_rules(limits.search, table.n_features, targets.channels.n_classes)
        report("Binning", 0.0)
        if table.in_parts:
            table.source.partitions.report = report
        bins = backend.bin_table(table, max_bins, given_bins)
        engine = choose_engine(backend, name, limits)
        yield Binned(
            backend,
            name,
            engine,
            whole,
            as_sparse(by_feature).source if schema.has_statistics else whole.source,
            schema,
            bins,
            limits,
            report,
            features,
        )


def grow(examples: Examples, parameters: dict[str, Any]) -> Grown:
    targets, (n_rows, n_features) = examples.targets(), (examples.table.n_rows, examples.table.n_features)
    limits = resolve_limits(parameters, targets, examples.schema)
    key = resolve_key(parameters["random_state"] if limits.search.max_features < n_features else 0)
    counts_cuts = parameters["pruning"] == "significance"  # of every feature
    with binned(examples, targets, limits, parameters, may_skip_features=not counts_cuts) as ready:

        def on_level(depth: int, n_open_rows: int) -> None:
            done = max(1 - n_open_rows / n_rows, depth / (limits.max_depth or np.inf))
            ready.report(f"Growing level {depth + 1}", done)

        batch = Batch(ready.bins, targets, ready.limits, Bags(key))
        [tree] = ready.engine.planter(batch).grow_trees(batch.bags, on_level)
    model = FittedModel(renumbered(tree, ready.features), ready.schema, examples.classes, ready.name)
    return Grown(model, ready.source, ready.bins.n_bins, ready.limits.search.max_features, ready.table)


def continued_key(earlier: FittedEnsemble | None, random_state: Any) -> Array:
    """A warm start goes on with the earlier fit's key, so that rows that were unseen stay so."""
    return np.array([earlier.draws.key], KEY) if earlier else resolve_key(random_state)


def continued_draws(earlier: FittedEnsemble | None, key: Array, share: float, examples: Examples) -> Draws:
    """Those of the earlier trees and the new ones together. The examples are as for `rows_digest`."""
    draws = Draws(key.item(), examples.table.n_rows, share, rows_digest(examples))
    if earlier and earlier.draws.digest != draws.digest:
        return draws._replace(share=None, digest=None)
    return draws._replace(share=None) if earlier and earlier.draws.share != share else draws


def rows_digest(examples: Examples) -> int:
    """Of the rows in their order. Their categories must be bins, which is how a warm start reads them."""
    table, y = examples.table, examples.outcomes.y
    if isinstance(y, np.ndarray):
        y = Table(y.reshape(len(y), -1)[:, :1], len(y), 1, np.dtype(np.float64))
    digest, on_device = table.n_rows, []
    of_table, of_y = samples_of(table.n_rows, table.n_features)
    is_read_later = [not examples.schema.features[index].is_kept_only_if_used for index in of_table.features]
    of_table = of_table._replace(features=of_table.features[is_read_later])
    for own, sample in [(table, of_table)] * any(is_read_later) + [(y, of_y)]:
        if isinstance(own, Table) and not own.on_device:
            digest += digest_of(own, sample)
        else:
            on_device.append((own, sample))
    for salt, own in enumerate([examples.outcomes.groups, examples.outcomes.times], 2):
        if own is not None:  # they too decide which rows are set aside
            digest += salt * digest_of(Table(own[:, None], len(own), 1, np.dtype(np.float64)), of_y)
    if on_device:
        from gputree.backends.cuda.outcomes import digest_on_device

        assert examples.device is not None
        digest += digest_on_device(examples.device, on_device)
    return digest % 2**64
