"""The stages of growth on a cluster. Each shard counts and moves its own rows, and searches some nodes."""

from dataclasses import replace

import numpy as np

from gputree.backends.cluster import shard as remote
from gputree.backends.cluster.exchange import Share, row_bytes
from gputree.backends.cluster.link import Request
from gputree.backends.cluster.shard import NO_ROWS, Call, Relay, Shard, call
from gputree.backends.cluster.shards import Handle, Scope, Shards
from gputree.backends.custom_loss import host_derivatives
from gputree.backends.sizing import histogram_layout, histogram_room
from gputree.core.bags import NO_GROUPS, Bags
from gputree.core.losses import CustomLoss, Objective
from gputree.core.queries import Queries
from gputree.core.records import (
    NO_BUFFER,
    VARIES,
    Channels,
    Frontier,
    HistogramJobs,
    LeafScales,
    Moves,
    SearchRules,
    Splits,
)
from gputree.core.rounds import pooled_statistics
from gputree.core.segments import members, ranges
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble

# For each shard: its stored histograms, and the rows that it gets in one exchange.
HISTOGRAM_BUDGET_BYTES = ROW_BUDGET_BYTES = 256 << 20


class ClusterGrower:
    def __init__(
        self, shards: Shards, n_rows: int, bins: Bins, channels: Channels, rules: SearchRules, n_trees: int
    ) -> None:
        self._shards, self._n_rows, self._channels = shards, n_rows, channels
        self._has_sent_groups = False
        slot_starts, counts_drawn = histogram_layout(bins, rules)
        histogram_bytes = int(slot_starts[-1]) * channels.width * channels.histogram_type.itemsize
        self._row_bytes = row_bytes(len(bins.n_bins), channels)
        # A node is small when its rows take fewer bytes than a histogram from each shard would.
        small_rows = len(shards.handles) * histogram_bytes // self._row_bytes
        self.room = histogram_room(
            HISTOGRAM_BUDGET_BYTES, histogram_bytes, n_trees * n_rows, small_rows, subtracts=not counts_drawn
        )
        shards.forget(Scope.GROWER, Scope.DERIVATIVES, Scope.TREES)
        shards.tell(Scope.GROWER, call(Shard.make_grower, rules, n_trees, self.room.n_buffers))

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        self._shards.forget(Scope.TREES)
        if bags.n_groups and not self._has_sent_groups:
            self._shards.tell_each(
                Scope.GROWER, lambda own: call(Shard.keep_groups, **own.own(bags, "groups"))
            )
            self._has_sent_groups = True
        sent = bags._replace(n_table_rows=self._n_rows, groups=NO_GROUPS)
        self._shards.tell_each(
            Scope.TREES, lambda own: call(Shard.start_trees, sent._replace(runs=own.runs), rules)
        )
        return np.sum(self._shards.answers(), axis=0)

    def constant_bins(self, nodes: Array) -> Array:
        by_shard = np.array(self._shards.ask(call(Shard.constant_bins, nodes)))
        highest = by_shard.max(axis=0)
        return np.where(((by_shard == highest) | (by_shard == NO_ROWS)).all(axis=0), highest, VARIES)

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        self._shards.tell(Scope.TREES, call(Shard.build_histograms, jobs, drawn))

    def find_splits(self, frontier: Frontier, buffers: Array, drawn: Array) -> Splits:
        splits, n_shards = Splits.none(len(frontier), self._channels), len(self._shards.handles)
        order = np.argsort(buffers == NO_BUFFER, kind="stable")
        sent_bytes = np.cumsum(self._channels.count(frontier.totals)[order] * (buffers[order] == NO_BUFFER))
        exchange = sent_bytes * self._row_bytes // (n_shards * ROW_BUDGET_BYTES)
        for positions in members(exchange, exchange[-1] + 1):
            # Dealt in turn, so that each shard gets about as many large nodes, and as many small ones.
            dealt = [order[positions[turn::n_shards]] for turn in range(min(n_shards, len(positions)))]
            if dealt:
                for own, records in zip(dealt, self._search(frontier, buffers, dealt, drawn), strict=True):
                    splits.records[own] = records
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        return np.sum(self._shards.ask(call(Shard.branch_totals, moves)), axis=0)

    def partition(self, moves: Moves, children: Frontier) -> None:
        # Of the children, a shard needs only the numbers.
        nodes = replace(children[np.empty(0, int)], node=children.node)
        self._shards.tell(Scope.TREES, call(Shard.partition, moves, nodes))

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        bounds = np.array(self._shards.ask(call(Shard.target_ranges, leaves)))
        return bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        return np.sum(self._shards.ask(call(Shard.target_moments, leaves, scales)), axis=0)

    def keep_scores(self, objective: Objective) -> "ClusterScores":
        """Derivatives that need the scores of more than one partition are found on the client."""
        loss, joint = objective.loss, objective.joint
        queries = joint if isinstance(joint, Queries) and joint.lie_within(self._part_starts()) else None
        is_relayed = bool(loss.function or (joint and not queries))
        sent = objective._replace(loss=CustomLoss(Relay(), loss.formulas)) if is_relayed else objective

        def own_part(shard: Handle) -> Call:
            own = sent._replace(**shard.own(sent, "labels", "exact", "weights", "offsets"))
            return call(
                Shard.keep_scores, own._replace(joint=queries and queries.of_rows(ranges(*shard.runs.T)))
            )

        self._shards.tell_each(Scope.GROWER, own_part)
        return ClusterScores(self._shards, objective, is_relayed)

    def _part_starts(self) -> Array:
        return np.sort(np.concatenate([shard.runs[:, 0] for shard in self._shards.handles]))

    def _search(self, frontier: Frontier, buffers: Array, dealt: list[Array], drawn: Array) -> list[Array]:
        shards = self._shards
        shares = [Share(frontier.node[own], buffers[own][buffers[own] != NO_BUFFER]) for own in dealt]
        shards.tell(Scope.NOTHING, call(Shard.packets, shares))

        def search(index: int) -> Request:
            own_drawn = drawn[shares[index].buffers] if len(drawn) else drawn
            searcher = shards.handles[index % len(shards.handles)]
            fetches = [
                Request(sender.worker, remote.fetch, (sender.name, index)) for sender in shards.handles
            ]
            return Request(
                searcher.worker,
                remote.search,
                (searcher.name, fetches, frontier[dealt[index]], own_drawn),
            )

        return shards.answers(lambda: list(map(search, range(len(dealt)))))


class ClusterScores:
    def __init__(self, shards: Shards, objective: Objective, is_relayed: bool) -> None:
        self._shards, self._objective, self._is_relayed = shards, objective, is_relayed

    def aim(self, direction: Array) -> None:
        self._direction = direction

    def differentiate(self) -> Array:
        self._shards.forget(Scope.DERIVATIVES, Scope.TREES)
        if self._objective.vector_leaves:
            self._shards.tell(Scope.DERIVATIVES, call(Shard.aim, self._direction))
        if self._is_relayed:
            self._relay_derivatives()
        self._shards.tell(Scope.DERIVATIVES, call(Shard.differentiate))
        return pooled_statistics(self._shards.answers())

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        self._shards.tell(
            Scope.DERIVATIVES, call(Shard.round_derivatives, weight_exponent, gradient_exponent)
        )

    def sum_outputs(self, step: Ensemble) -> Array:
        return np.sum(self._shards.ask(call(Shard.sum_outputs, step)), axis=0)

    def add(self, step: Ensemble) -> None:
        self._shards.tell(Scope.GROWER, call(Shard.add, step))

    def find_residuals(self, step: Ensemble) -> None:
        self._shards.tell(Scope.DERIVATIVES, call(Shard.find_residuals, step))

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        return np.sum(self._shards.ask(call(Shard.count_digits, selected, shift, bits)), axis=0)

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        return np.sum(self._shards.ask(call(Shard.sum_deviations, centres, units)), axis=0)

    def _relay_derivatives(self) -> None:
        shards, objective = self._shards, self._objective
        scores = np.empty((objective.n_scores, objective.n_rows))
        for shown, shard in zip(shards.ask(call(Shard.shown_scores)), shards.handles, strict=True):
            scores[:, ranges(*shard.runs.T)] = shown.T
        if objective.joint:
            hessians, negative_gradients = (own[None] for own in objective.joint.derivatives(scores[0]))
        else:
            hessians, negative_gradients = host_derivatives(objective, scores)

        def own_rows(shard: Handle) -> Call:
            rows = ranges(*shard.runs.T)
            return call(Shard.take_derivatives, -negative_gradients.T[rows], hessians.T[rows])

        shards.tell_each(Scope.DERIVATIVES, own_rows)
