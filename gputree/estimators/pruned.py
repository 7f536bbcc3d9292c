"""Grow a tree and prune it as the parameters ask."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.core.hashing import mix
from gputree.core.types import KEY, MAX_ROWS, Array
from gputree.data.outcomes import HostOutcomes
from gputree.estimators.parameters import resolve_key
from gputree.estimators.training import Examples, Grown, grow
from gputree.growth.best_subtree import best_splits
from gputree.growth.cost_complexity import (
    PruningPath,
    nodes_when_pruned,
    pruned_at,
    pruning_path,
    totals_along_path,
)
from gputree.growth.pruning import losses_by_node, prune_insignificant, prune_pessimistically, training_losses
from gputree.growth.recounting import recounted
from gputree.model.fitted import FittedModel
from gputree.model.tree import Tree, keep_splits, sums_from_leaves

N_FOLDS = 10
# Beyond so many rows, one fold scores enough of them: a fifth, up to a limit.
MAX_ROWS_FOR_ALL_FOLDS = 50_000
LONE_FOLD_PARTS = 5
MAX_LONE_FOLD_ROWS = 100_000
# The best small tree is cut from one with so many times its leaves, or with this many if that is more.
SPARE_LEAF_FACTOR = 16
MIN_SPARE_LEAVES = 1024


def grow_and_prune(examples: Examples, parameters: dict[str, Any]) -> FittedModel:
    method = parameters["pruning"]
    grown = grow(examples, _with_spare_leaves(parameters) if method == "best" else parameters)
    tree = grown.model.tree
    if parameters["ccp_alpha"]:
        tree = pruned_at(tree, pruning_path(tree), parameters["ccp_alpha"])
    if method == "significance":
        search = grown.n_bins, grown.n_drawn_features, parameters["multiway"], grown.model.schema.is_statistic
        tree = prune_insignificant(tree, parameters["significance_level"], examples.classes is None, *search)
    elif method == "best":
        losses = _training_losses(grown._replace(model=grown.model._replace(tree=tree)), examples, parameters)
        tree = keep_splits(tree, best_splits(tree, losses, parameters["max_leaf_nodes"]))
    elif method == "pessimistic":
        tree = prune_pessimistically(tree, parameters["confidence"])
    elif method == "cv" and tree.node_count > 1:
        path = pruning_path(tree)
        steps = np.unique(np.maximum(path.alphas, parameters["ccp_alpha"]))
        # Each pruned tree is tried at the geometric middle of its range of alphas.
        typical = np.append(np.sqrt(steps[:-1]) * np.sqrt(steps[1:]), np.inf)
        tree = pruned_at(tree, path, steps[_cross_validate(examples, parameters, typical)])
    by_error = method in ("cv", "best") and loss_of(parameters, examples.classes) == "error"
    if by_error or method == "pessimistic":
        remedy = f"pruning={method if by_error else 'cv'!r} with the default pruning_loss='log_loss'"
        warn_of_a_lone_leaf(grown.model.tree, tree, remedy)
    model = grown.model._replace(tree=tree)
    if model.schema.has_statistics:
        return _recounted(grown._replace(model=model), examples, parameters["n_jobs"])
    if examples.classes is None or examples.outcomes.weights is None:
        return model
    return model._replace(
        class_rows=grown._replace(model=model).class_rows_of(examples, parameters["n_jobs"])
    )


def _with_spare_leaves(parameters: dict[str, Any]) -> dict[str, Any]:
    n_leaves = int(parameters["max_leaf_nodes"])
    return parameters | {
        "max_leaf_nodes": max(SPARE_LEAF_FACTOR * n_leaves, MIN_SPARE_LEAVES),
        "max_depth": min(parameters["max_depth"] or MAX_ROWS, n_leaves - 1),
    }


def _training_losses(grown: Grown, examples: Examples, parameters: dict[str, Any]) -> Array:
    tree, loss = grown.model.tree, loss_of(parameters, examples.classes)
    if parameters["monotonic_cst"] is None:
        return training_losses(tree, loss)
    # A value that was clipped no longer says what the node's rows are.
    outcomes, leaves = examples.outcomes.on_host(), grown.leaves_in(grown.table, parameters["n_jobs"])
    return losses_by_node(tree, leaves, outcomes.y, _relative_weights(outcomes), loss)[0]


def _relative_weights(outcomes: HostOutcomes) -> Array:
    weights = outcomes.weights
    return np.ones(len(outcomes.y)) if weights is None else weights / weights.max()


def _recounted(grown: Grown, examples: Examples, n_jobs: int | None) -> FittedModel:
    y, weights, _, classes, *_ = examples.outcomes.on_host()
    tree, leaves = recounted(grown.model.tree, grown.leaves_of(examples, n_jobs), weights)
    class_rows = None if classes is None else sums_from_leaves(tree, leaves, None, y, len(classes))
    return grown.model._replace(tree=tree, class_rows=class_rows)


def loss_of(parameters: dict[str, Any], classes: Array | None) -> str:
    return "squared_error" if classes is None else parameters["pruning_loss"]


def warn_of_a_lone_leaf(grown: Tree, pruned: Tree, remedy: str) -> None:
    if pruned.node_count == 1 < grown.node_count:
        warnings.warn(
            "Pruning by error left one leaf: no split predicts the class better than the commonest does. "
            f"To keep splits that tell higher from lower risk, use {remedy}.",
            stacklevel=3,
        )


class _Fold(NamedTuple):
    """A tree, and the rows that it was grown without."""

    tree: Tree
    path: PruningPath
    leaves: Array
    y: Array
    weights: Array

    def losses(self, loss: str, alphas: Array, rival: float | None = None) -> Array:
        """The sums of `losses_by_node` at each alpha, maybe beside the tree that is pruned at `rival`."""
        rivals = None if rival is None else nodes_when_pruned(self.tree, self.path, rival)
        by_node = losses_by_node(self.tree, self.leaves, self.y, self.weights, loss, rivals)
        return np.array([totals_along_path(self.tree, self.path, sums, alphas) for sums in by_node])


def _held_out_masks(n_rows: int, key: Array) -> Iterator[Array]:
    """One for each fold."""
    hashes = mix(np.arange(n_rows, dtype=KEY) ^ key)
    if n_rows > MAX_ROWS_FOR_ALL_FOLDS:
        n_held_out = min(n_rows // LONE_FOLD_PARTS, MAX_LONE_FOLD_ROWS)
        yield hashes < np.partition(hashes, n_held_out)[n_held_out]
        return
    fold_of_row = np.empty(n_rows, np.int8)
    fold_of_row[np.argsort(hashes)] = np.arange(n_rows) % N_FOLDS
    for fold in range(min(N_FOLDS, n_rows)):
        yield fold_of_row == fold


def _cross_validate(examples: Examples, parameters: dict[str, Any], alphas: Array) -> int:
    """The index of the largest alpha whose loss is within one standard error of the least."""
    weights, loss_name = _relative_weights(examples.outcomes.on_host()), loss_of(parameters, examples.classes)
    folds, is_scored = [], np.zeros(len(weights), bool)
    for is_held_out in _held_out_masks(len(weights), resolve_key(parameters["random_state"] or 0)):
        # Statistics of levels are taken anew for each fold, since they read the labels.
        grown = grow(examples.take_rows(np.flatnonzero(~is_held_out)), parameters)
        held_out = examples.take_rows(np.flatnonzero(is_held_out))
        tree, leaves = grown.model.tree, grown.leaves_of(held_out, parameters["n_jobs"])
        folds.append(_Fold(tree, pruning_path(tree), leaves, held_out.outcomes.y, weights[is_held_out]))
        is_scored |= is_held_out
    n_rows, total_weight = np.count_nonzero(is_scored), np.cumsum(weights[is_scored])[-1]
    loss, square = sum(fold.losses(loss_name, alphas) for fold in folds) / total_weight
    best = loss.argmin()
    variance = square[best] - loss[best] * loss[best]
    if loss_name in ("log_loss", "brier"):
        # Most of a row's loss is the chance in its label, which all trees share and a difference cancels.
        excess, square = sum(fold.losses(loss_name, alphas, alphas[best]) for fold in folds) / total_weight
        variance = square - excess * excess
    standard_error = np.sqrt(np.maximum(variance, 0.0) / n_rows)
    return int(np.flatnonzero(loss <= loss[best] + standard_error)[-1])
