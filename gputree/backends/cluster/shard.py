"""On a worker: some of the table's rows in a local back end, and the steps that the client has it take."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Concatenate, NamedTuple, ParamSpec

import numpy as np

from gputree.backends.cluster.exchange import Packet, Share, pack, search_packets
from gputree.backends.cluster.link import Request, accept_calls, call_peer
from gputree.backends.cluster.partitions import verified_checksum
from gputree.backends.local import on_host, open_local_backend
from gputree.backends.protocol import Misses
from gputree.core.bags import NO_GROUPS, Bags
from gputree.core.losses import Objective
from gputree.core.records import NO_TABLE, Channels, Frontier, HistogramJobs, LeafScales, Moves, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import BIN, BYTE_VALUES, SUM, Array
from gputree.data.cuts import Bins
from gputree.data.parts import LocalPartitions, Parts
from gputree.data.schema import Schema
from gputree.data.statistic_columns import OutOfFold
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble

NO_ROWS = -1  # in place of a constant bin

# Dask holds each shard as an actor, which it neither moves nor spills, and drops when the client goes.
_SHARDS: weakref.WeakValueDictionary[str, "Shard"] = weakref.WeakValueDictionary()


Arguments = ParamSpec("Arguments")


class Call(NamedTuple):
    """A method of `Shard` with its arguments, on its way to a worker."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def call(
    method: Callable[Concatenate["Shard", Arguments], Any],
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> Call:
    return Call(method, arguments, keywords)


class Layout(NamedTuple):
    """How a shard's frames make its table."""

    lengths: Array
    schema: Schema
    float_type: np.dtype
    rows: Array | None
    features: Array | None
    out_of_fold: OutOfFold | None  # if the table has statistics


class Relay:
    """Stands in for a user's loss, which needs every row and so runs on the client."""

    def __init__(self) -> None:
        self.scores = np.empty(0)
        self.answer: tuple[Any, Any] = 0.0, 0.0

    def __call__(self, y: Array, scores: Array) -> tuple[Any, Any]:
        self.scores = scores
        return self.answer


class Shard:
    def __init__(self, name: str, backend_name: str, n_threads: int, *frames: Any) -> None:
        self._lock, self._last_step, self._frames = threading.Lock(), -1, frames
        self.last_answer: Any = None
        self._groups = NO_GROUPS
        resources = ExitStack()
        self._backend = resources.enter_context(open_local_backend(backend_name, n_threads))
        self._release = weakref.finalize(self, resources.close)
        _SHARDS[name] = self
        accept_calls()

    def take(self, steps: list[tuple[int, Call]]) -> Any:
        """A step is taken once, however often it is sent."""
        with self._lock:
            for number, (method, arguments, keywords) in steps:
                if number > self._last_step:
                    self.last_answer = None  # frees its memory first
                    self.last_answer, self._last_step = method(self, *arguments, **keywords), number
            return self.last_answer

    def close(self) -> None:
        with self._lock:
            self._release()

    def open(self, layout: Layout, checksums: list[int | None]) -> float:
        """Returns the free memory."""
        self._layout = layout
        for frame, checksum in zip(self._frames, checksums, strict=True):
            verified_checksum(frame, checksum)
        return self._backend.free_bytes()

    def start_binning(self) -> None:
        table = self._table()
        self._backend.start_binning(table.n_rows, table.n_features)

    def bin_columns(self, bins: Bins, features: Array) -> Misses:
        """The missed rows are given by number."""
        misses = self._backend.bin_columns(self._table().take_features(features), bins, features)
        return misses._replace(rows=np.flatnonzero(misses.rows))

    def batch_size(self, n_trees: int, channels: Channels) -> int:
        batch_trees, n_at_once = self._backend.share_out(n_trees, channels)
        return min(batch_trees * n_at_once, n_trees)

    def take_targets(self, bins: Bins, targets: Targets) -> None:
        """Binning is over, so Dask may spill the frames."""
        self._bins, self._targets, self._frames = bins, targets, ()

    def make_grower(self, rules: SearchRules, n_trees: int, n_buffers: int) -> None:
        self.__dict__.pop("grower", None)  # frees its memory first
        self.grower = self._backend.grower(self._bins, self._targets, rules, n_trees, 1)
        self.grower.reserve(n_buffers)

    def keep_groups(self, groups: Array) -> None:
        """For all later bags, so that they travel once."""
        self._groups = groups

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        totals = self.grower.start_trees(bags._replace(groups=self._groups), rules)
        self._rules, self._counts = rules, self._targets.channels.count(totals)
        return totals

    def constant_bins(self, nodes: Array) -> Array:
        constant = np.full((len(nodes), len(self._bins)), NO_ROWS, np.int16)
        if (has_rows := self._counts[nodes] > 0).any():
            constant[has_rows] = self.grower.constant_bins(nodes[has_rows])
        return constant

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        self.grower.build_histograms(jobs, drawn)

    def branch_totals(self, moves: Moves) -> Array:
        return self.grower.branch_totals(moves)

    def partition(self, moves: Moves, children: Frontier) -> None:
        """The row ranges need the totals of this shard's own rows, so those are counted first."""
        totals = self.grower.branch_totals(_with_tables(moves, self._bins.n_bins))
        self.grower.partition(moves, replace(children, totals=totals))
        self._counts = np.concatenate([self._counts, self._targets.channels.count(totals)])

    def target_ranges(self, nodes: Array) -> Array:
        """(2, nodes). A node without rows here has bounds that any row overrules."""
        bounds = np.repeat([[np.inf], [-np.inf]], len(nodes), axis=1)
        if (has_rows := self._counts[nodes] > 0).any():
            bounds[:, has_rows] = self.grower.target_ranges(nodes[has_rows])
        return bounds

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        moments = np.zeros((len(leaves), 2), SUM)
        if (has_rows := self._counts[leaves] > 0).any():
            own = LeafScales(*(scale[has_rows] for scale in scales))
            moments[has_rows] = self.grower.target_moments(leaves[has_rows], own)
        return moments

    def keep_scores(self, objective: Objective) -> None:
        self._relay: Any = objective.loss.function
        self.scores = self.grower.keep_scores(objective)

    def shown_scores(self) -> Array:
        """Those that a user's loss would get."""
        self.scores.differentiate()
        return self._relay.scores

    def take_derivatives(self, gradients: Array, hessians: Array) -> None:
        self._relay.answer = gradients, hessians

    def aim(self, direction: Array) -> None:
        self.scores.aim(direction)

    def differentiate(self) -> Array:
        return self.scores.differentiate()

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        self.scores.round_derivatives(weight_exponent, gradient_exponent)

    def sum_outputs(self, step: Ensemble) -> Array:
        return self.scores.sum_outputs(step)

    def add(self, step: Ensemble) -> None:
        self.scores.add(step)

    def find_residuals(self, step: Ensemble) -> None:
        self.scores.find_residuals(step)

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        return self.scores.count_digits(selected, shift, bits)

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        return self.scores.sum_deviations(centres, units)

    def packets(self, shares: list[Share]) -> list[Packet]:
        ranges = self.target_ranges if self._targets.has_exact else None
        return [pack(self.grower, share, self._counts, ranges) for share in shares]

    def search(self, frontier: Frontier, drawn: Array, packets: list[Packet]) -> Array:
        with self._lock:
            setting = self._bins, self._targets.channels, self._rules
            return search_packets(self._backend, *setting, frontier, drawn, packets).records

    def _table(self) -> Table:
        layout, frames = self._layout, self._frames
        partitions = LocalPartitions(len(frames), lambda part, names: on_host(frames[part]))
        parts = Parts(
            partitions,
            np.cumsum([0, *layout.lengths]),
            layout.schema,
            is_wide=bool(layout.out_of_fold),
            out_of_fold=layout.out_of_fold,
        )
        n_rows = int(parts.starts[-1]) if layout.rows is None else len(layout.rows)
        n_features = len(parts.positions(layout.features))
        return Table(parts, n_rows, n_features, layout.float_type, layout.rows, layout.features)


async def take_steps(worker: Any, name: str, steps: list[tuple[int, Call]], answers: bool) -> Any:
    """The last step's answer, which is also kept for `fetch`."""
    answer = await asyncio.to_thread(_SHARDS[name].take, steps)
    return answer if answers else None


async def fetch(worker: Any, name: str, index: int) -> Packet:
    return _SHARDS[name].last_answer[index]


async def search(worker: Any, name: str, fetches: list[Request], frontier: Frontier, drawn: Array) -> Array:
    packets = await asyncio.gather(*(call_peer(worker, request) for request in fetches))
    return await asyncio.to_thread(_SHARDS[name].search, frontier, drawn, packets)


async def close(worker: Any, name: str) -> None:
    await asyncio.to_thread(_SHARDS[name].close)


def _with_tables(moves: Moves, n_bins: Array) -> Moves:
    """The same moves, each with a table."""
    tables = (np.arange(BYTE_VALUES, dtype=BIN) > moves.last_left_bin.astype(BIN)[:, None]).view(BIN)
    tables[np.arange(len(tables)), n_bins[moves.feature]] = moves.missing_branch
    has_table = moves.table != NO_TABLE
    tables[has_table] = moves.tables[moves.table[has_table]]
    return moves._replace(table=np.arange(len(tables)), tables=tables)
