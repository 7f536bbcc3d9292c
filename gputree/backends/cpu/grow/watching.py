"""Watched rows: walk each new tree over their raw cells, and take the mean loss of core/metrics.py."""

from functools import cache
from typing import Annotated, Any, Self

import numpy as np

from gputree.backends.cpu.grow.assembly import TreeArrays
from gputree.backends.cpu.grow.derivatives import exponentiate
from gputree.backends.cpu.native.intrinsics import Pointer, address, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32, Int32s, Ints, Record, Struct
from gputree.backends.cpu.native.team import Crew, share
from gputree.backends.cpu.native.vectors import load, store
from gputree.backends.cpu.predict.nodes import feature_of, next_node
from gputree.backends.cpu.predict.walks import LIST_ROWS, Route, walk_rows
from gputree.backends.cpu.table.cells import Cells, cell_at, cells_of
from gputree.backends.protocol import Watched
from gputree.backends.watching import HostWatch
from gputree.core.criteria import log2
from gputree.core.links import LOG2_E
from gputree.core.losses import LOSSES
from gputree.core.metrics import MEAN_LOSS, SUM_PIECE_ROWS
from gputree.core.several_losses import SeveralLosses
from gputree.core.types import Array
from gputree.model.tree import BY_CATEGORY, NO_CHILD

RUN_ROWS = SUM_PIECE_ROWS
TASK_ROWS = 8 * RUN_ROWS
LANES = 4


class Watch(Struct):
    cells: Cells
    n_rows: int
    n_columns: int
    scores: Floats  # (rows, columns)
    # For the mean loss, as in `ScoredRows`.
    step: int  # the address of the loss's, or 0
    labels: Ints
    exact: Floats  # (rows, targets)
    n_targets: int
    weights: Floats
    has_weights: bool
    exponentiates: bool
    # For each output.
    settings: Floats
    factors: Floats
    magnitude: int
    run_floats: Floats  # (threads, 3, RUN_ROWS)
    piece_sums: Floats


class WrittenRoute(Record):
    """A `Route` that may change."""

    threshold: float
    feature: Int32
    child: Annotated[int, np.uint32]


class Walked(Record):
    watch: int
    column: int


class Walking(Struct):
    crew: Crew
    tree: TreeArrays
    leaf_outputs: int
    features: Ints  # the model's number for each of the tree's
    written_routes: WrittenRoute
    routes: Route  # the same memory
    watches: Watch
    n_watches: int
    walked: Walked
    lists: Int32s  # (threads, 3, LIST_ROWS)

    @classmethod
    def allocate(cls, n_nodes: int, n_threads: int, **fields: Any) -> Self:
        memory = np.empty(n_nodes, Route.dtype)
        return cls.scratch(
            written_routes=memory, routes=memory, walked=1, lists=n_threads * 3 * LIST_ROWS, **fields
        )


def watch_over(rows: Watched, host: HostWatch, n_threads: int) -> Watch:
    """It adds to the host's scores in place."""
    table, metric, scored = rows.table, rows.metric, host.scored
    host.scores = np.array(host.scores, np.float64, order="C")
    watch = Watch(
        cells=cells_of(table, slice(0, table.n_rows)),
        n_rows=table.n_rows,
        n_columns=host.scores.shape[1],
        scores=host.scores,
        step=0,
    )
    if scored:
        scored.find_places = merged_places
    if metric and scored and metric.kind == MEAN_LOSS:
        y, formulas = rows.outcomes.on_host().y, metric.loss.formulas
        has_classes = rows.outcomes.classes is not None
        watch.update(
            step=(_log_loss_step if has_classes else _loss_step(formulas.name)).address,
            **{"labels": y.astype(np.int64)} if has_classes else {"exact": y.astype(np.float64, "C")},
            n_targets=y.size // len(y),
            weights=np.empty(0) if scored.weights is None else scored.weights,
            has_weights=scored.weights is not None,
            exponentiates=metric.exponentiates,
            settings=np.array([own.setting for own in metric.loss.members]),
            factors=metric.loss.factors if isinstance(metric.loss, SeveralLosses) else np.ones(1),
            magnitude=host.magnitude,
            run_floats=np.ones(n_threads * 3 * RUN_ROWS),
            piece_sums=np.empty(-(-table.n_rows // RUN_ROWS)),
        )
    return watch


@routine
def add_tree(walking: Walking, n_nodes: int, column: int) -> None:
    tree, n_categories = walking.tree, 0
    for place in range(n_nodes):
        route, left = walking.written_routes[place], tree.children_left[place]
        route.feature = -1 if left == NO_CHILD else walking.features[tree.feature[place]]
        route.threshold = tree.threshold[place]
        route.child = 0 if left == NO_CHILD else left + tree.missing_child[place]
        if tree.category_count[place]:
            route.feature += BY_CATEGORY
            route.threshold = n_categories
            n_categories += tree.category_count[place]
    for index in range(walking.n_watches):
        walking.walked.watch, walking.walked.column = index, column
        share(
            walking.crew,
            address(_walk_step),
            address(walking),
            -(-walking.watches[index].n_rows // TASK_ROWS),
        )


@routine
def _walk_step(walking: Walking, thread: int, task: int) -> None:
    watch, tree = walking.watches[walking.walked.watch], walking.tree
    n_outputs = walking.leaf_outputs
    lists = at(walking.lists, 3 * LIST_ROWS * thread)
    leaves, end = at(lists, 2 * LIST_ROWS), min((task + 1) * TASK_ROWS, watch.n_rows)
    for first in range(task * TASK_ROWS, end, LIST_ROWS):
        count = min(LIST_ROWS, end - first)
        if watch.cells.is_sparse:
            for row in range(count):
                leaves[row] = _sparse_leaf(walking, watch.cells, first + row)
        else:
            for row in range(count):
                lists[row] = row
            walk_rows(walking.routes, tree.category_branch, watch.cells, first, count, lists, leaves)
        scores = at(watch.scores, first * watch.n_columns + walking.walked.column)
        for row in range(count if n_outputs == 1 else 0):
            scores[row * watch.n_columns] += tree.value[leaves[row]]
        for row in range(0 if n_outputs == 1 else count):
            row_scores, values = at(scores, row * n_outputs), at(tree.value, leaves[row] * n_outputs)
            for output in range(n_outputs):
                row_scores[output] += values[output]


@inline
def _sparse_leaf(walking: Walking, cells: Cells, row: int) -> int:
    here = 0
    while walking.routes[here].feature >= 0:
        value = cell_at(cells, row, feature_of(walking.routes[here]))
        here = next_node(walking.routes[here], here, value, walking.tree.category_branch)
    return here


def merged_places(haystack: Array, needles: Array) -> tuple[Array, Array]:
    """`places_among` of core/metrics.py, by merging."""
    below, not_above = np.empty((2, len(needles)), np.int64)
    _merge_places(haystack, len(haystack), needles, len(needles), below, not_above)
    return below, not_above


@routine
def _merge_places(
    haystack: Floats, n_straws: int, needles: Floats, n_needles: int, below: Ints, not_above: Ints
) -> None:
    """Two merges side by side, without jumps that could be mispredicted."""
    for needle in range(n_needles):
        below[needle] = not_above[needle] = n_straws
    low_straw = low_needle = high_straw = high_needle = 0
    while (low_straw < n_straws and low_needle < n_needles) or (
        high_straw < n_straws and high_needle < n_needles
    ):
        if low_straw < n_straws and low_needle < n_needles:
            passes = int(haystack[low_straw] < needles[low_needle])
            below[low_needle] = n_straws if passes else low_straw
            low_straw, low_needle = low_straw + passes, low_needle + 1 - passes
        if high_straw < n_straws and high_needle < n_needles:
            passes = int(haystack[high_straw] <= needles[high_needle])
            not_above[high_needle] = n_straws if passes else high_straw
            high_straw, high_needle = high_straw + passes, high_needle + 1 - passes


@routine
def sum_losses(crew: Crew, watch: Watch) -> float:
    share(crew, watch.step, address(watch), -(-watch.n_rows // TASK_ROWS))
    total = 0.0
    for piece in range(-(-watch.n_rows // RUN_ROWS)):
        total += watch.piece_sums[piece]
    return total


@cache
def _loss_step(loss_name: str) -> Any:
    """A step for one loss of quantities or of several labels, whose formula it inlines."""
    value = LOSSES[loss_name].value

    def loss_step(watch: Watch, thread: int, task: int) -> None:
        terms = at(watch.run_floats, 3 * RUN_ROWS * thread)
        for first in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, watch.n_rows), RUN_ROWS):
            count, scores, exact = (
                min(RUN_ROWS, watch.n_rows - first),
                at(terms, RUN_ROWS),
                at(terms, 2 * RUN_ROWS),
            )
            for column in range(watch.n_columns):
                _copy_column(watch.scores, watch.n_columns, column, first, count, scores)
                _copy_column(watch.exact, watch.n_targets, column % watch.n_targets, first, count, exact)
                exponentiate(scores, count if watch.exponentiates else 0)
                setting, factor = watch.settings[column], watch.factors[column]
                for row in range(0, count, LANES):
                    own = value(
                        load(at(scores, row), LANES), load(at(exact, row), LANES), setting, watch.magnitude
                    )
                    store(
                        at(terms, row), load(at(terms, row), LANES) + own * factor if column else own * factor
                    )
            _sum_piece(watch, first, count, terms)

    loss_step.__qualname__ = f"sum_{loss_name}"  # names its symbol and its cache files
    return routine(loss_step)


@inline
def _copy_column(matrix: Pointer, width: int, column: int, first: int, count: int, run: Pointer) -> None:
    for row in range(count):
        run[row] = matrix[(first + row) * width + column]


@routine
def _log_loss_step(watch: Watch, thread: int, task: int) -> None:
    """As `LogLoss.values`."""
    terms, n_columns = at(watch.run_floats, 3 * RUN_ROWS * thread), watch.n_columns
    highest, gaps = at(terms, RUN_ROWS), at(terms, 2 * RUN_ROWS)
    for first in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, watch.n_rows), RUN_ROWS):
        scores, count = at(watch.scores, first * n_columns), min(RUN_ROWS, watch.n_rows - first)
        for row in range(count):
            highest[row], terms[row] = scores[row * n_columns], 0.0
        for column in range(1, n_columns):
            for row in range(count):
                highest[row] = max(highest[row], scores[row * n_columns + column])
        for column in range(n_columns):
            for row in range(count):
                gaps[row] = scores[row * n_columns + column] - highest[row]
            exponentiate(gaps, count)
            for row in range(count):
                terms[row] += gaps[row]
        for row in range(0, count, LANES):
            store(at(terms, row), log2(load(at(terms, row), LANES)) / LOG2_E)
        for row in range(count):
            terms[row] -= scores[row * n_columns + watch.labels[first + row]] - highest[row]
        _sum_piece(watch, first, count, terms)


@inline
def _sum_piece(watch: Watch, first: int, count: int, terms: Pointer) -> None:
    total = 0.0
    for row in range(count):
        total += terms[row] * watch.weights[first + row] if watch.has_weights else terms[row]
    watch.piece_sums[first // RUN_ROWS] = total
