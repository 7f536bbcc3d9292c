"""A model as an ONNX graph in float64.

One TreeEnsemble operator finds each row's leaves. Their values are then looked up, summed and linked.
"""

from collections import defaultdict
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gputree.core.links import AVERAGE
from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import Array
from gputree.core.version import VERSION
from gputree.data.schema import Feature, Kind, Schema
from gputree.export.cells import Named, bin_of_value, markers_of, named_levels, padded_levels
from gputree.export.deployed import Deployed, refuse_to_raise_errors
from gputree.export.onnx_results import Graph, results
from gputree.model.additive import Additive
from gputree.model.tree import NO_CHILD, Tree, branch_of_bin

ML = "ai.onnx.ml"
OPERATOR_SETS, IR_VERSION = {"": 21, ML: 5}, 10
UNITS = {
    Kind.DATE: "days since 1970",
    Kind.DATETIME: "microseconds since 1970",
    Kind.INSTANT: "microseconds since 1970 in UTC",
    Kind.TIME: "microseconds since midnight",
    Kind.DURATION: "microseconds",
    Kind.FINE_DURATION: "nanoseconds",
}
AT_MOST, MEMBER = 0, 6  # modes of a TreeEnsemble's node
# A protocol buffer holds 2 GB. Beside its values, a node takes up to this many bytes, and a category 8.
MAX_BYTES, NODE_BYTES = 2**31 - 1, 24


def onnx_model(model: Deployed, name: str, offsets: list[str]) -> Any:
    first = model.members[0]
    refuse_to_raise_errors(first, "ONNX")
    n_values = first.parts.leaf_outputs
    _check_size(sum(member.parts.n_nodes for member in model.members) * (NODE_BYTES + 8 * n_values))
    inputs = _inputs(first.parts.schema, offsets)
    if any(_inputs(member.parts.schema, offsets) != inputs for member in model.members[1:]):
        raise ValueError(
            "The calibration's folds read a column as different types, but ONNX has one input for it. "
            "Calibrate with ensemble=False."
        )
    graph, leaves, scores = Graph([own.name for own in inputs]), [], []
    for member in model.members:
        trees = [tree for tree, _ in member.parts.trees()]
        cells = _cells(graph, member.parts)
        found = graph.add("TreeEnsemble", cells, domain=ML, **_tree_attributes(trees))
        leaves.append(graph.add("Cast", found, to=TensorProto.INT64))
        scores.append(_scores(graph, member.parts, trees, leaves[-1], offsets))
    outputs = results(graph, model, scores)
    n_trees = sum(member.parts.n_trees for member in model.members)
    outputs.append(
        (graph.add("Concat", *leaves, axis=1, name="leaves"), TensorProto.INT64, ["rows", n_trees])
    )
    described = [helper.make_tensor_value_info(*output) for output in outputs]
    return helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, described, graph.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in OPERATOR_SETS.items()],
        ir_version=IR_VERSION,
        producer_name="gputree",
        producer_version=VERSION,
    )


def _check_size(n_bytes: float) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"The model needs {n_bytes / 1e9:.1f} GB, and ONNX holds 2 GB. Train fewer or smaller trees."
        )


def _inputs(schema: Schema, offsets: list[str]) -> list[Any]:
    inputs = [helper.make_tensor_value_info("X", TensorProto.DOUBLE, ["rows", len(schema.features)])]
    if not schema.is_numeric:
        if "" in schema.display_names:
            raise ValueError("ONNX cannot have an input without a name. Name the column, and train again.")
        named = zip(schema.display_names, schema.features, strict=True)
        inputs = [
            helper.make_tensor_value_info(name, _input_type(own), ["rows"], UNITS.get(own.kind, ""))
            for name, own in named
        ]
    if taken := [own.name for own in inputs if own.name in offsets]:
        raise ValueError(f"The offset needs an input of its own, but {taken[0]!r} holds features.")
    distinct = dict.fromkeys(offsets)
    return inputs + [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in distinct]


def _cells(graph: Graph, parts: Additive) -> str:
    """The matrix that the trees read, with NaN for the values that stand for missing."""
    cells, schema = "X", parts.schema
    if not schema.is_numeric:
        given = zip(schema.display_names, schema.features, named_levels(parts), strict=True)
        cells = graph.add("Concat", *(_columns(graph, *own) for own in given), axis=1)
    if schema.has_statistics:  # so far, each feature's lie side by side
        cells = graph.add("Gather", cells, schema.owners.argsort(kind="stable").argsort(), axis=1)
    markers_by_column = [markers_of(schema.features[owner]) for owner in schema.owners]
    for markers in zip_longest(*markers_by_column, fillvalue=np.nan):
        cells = graph.add("Where", graph.add("Equal", cells, np.array(markers, float)), np.nan, cells)
    return cells


def _input_type(feature: Feature) -> int:
    return (
        TensorProto.STRING
        if feature.levels is not None and feature.levels.dtype == object
        else TensorProto.DOUBLE
    )


def _columns(graph: Graph, name: str, feature: Feature, named: Named) -> str:
    """A category becomes its bin, or NaN if no split names it, or else its statistics."""
    if feature.levels is None:
        return graph.add("Unsqueeze", name, [1])
    bins = np.flatnonzero(named.bins)
    table = np.append(bins, np.nan)[:, None]
    if feature.statistics is not None:
        table = np.zeros((len(table), feature.statistics.shape[1]))
        for number, thresholds, ranks in named.ranks.values():
            # The next threshold goes where the statistic goes, and discloses no more than the splits do.
            table[:, number] = np.append(thresholds, np.inf)[ranks[np.append(bins, -1)]]
    return graph.add("Gather", table, _places(graph, name, feature, named.bins))


def _places(graph: Graph, name: str, feature: Feature, is_named: Array) -> str:
    """Of each cell's bin among the named ones, or -1."""
    assert feature.levels is not None
    places = (np.cumsum(is_named) - 1).tolist()
    place_of = {value: places[bin_] for value, bin_ in bin_of_value(feature, is_named).items()}
    is_text = feature.levels.dtype == object
    if place_of and is_text:
        trimmed = _trimmed(graph, name)
        if padded := padded_levels(feature, is_named):
            is_trimmed = graph.add("Less", _looked_up(graph, name, dict.fromkeys(padded, 0)), 0)
            trimmed = graph.add("Where", is_trimmed, trimmed, name)
        name = trimmed
    elif place_of:
        if len(np.unique(feature.levels.astype(np.float64))) < len(feature.levels):
            raise ValueError(
                f"Column {name!r} has codes that float64 cannot tell apart. Train on them as text."
            )
        name = graph.add("Add", name, 0.0)  # no -0.0
    return _looked_up(graph, name, place_of or {"" if is_text else 0.0: -1})  # the operator needs a key


def _looked_up(graph: Graph, name: str, number_of: dict[Any, int]) -> str:
    """Each cell's number, or -1."""
    tensors = {
        "keys_tensor": np.array(list(number_of), object if isinstance(next(iter(number_of)), str) else float),
        "values_tensor": np.array(list(number_of.values()), np.int64),
        "default_tensor": np.array([-1]),
    }
    return graph.add(
        "LabelEncoder", name, domain=ML, **{key: numpy_helper.from_array(own) for key, own in tensors.items()}
    )


def _trimmed(graph: Graph, texts: str) -> str:
    """Splitting at no more than 0 spaces drops the outer ones. Blank texts alone give no column of pieces."""
    pieces = graph.add("StringSplit", texts, maxsplit=0)
    graph.nodes[-1].output.append(graph.free_name(f"{pieces}_counts"))
    return graph.add(
        "Gather", graph.add("Concat", pieces, graph.add("Unsqueeze", texts, [1]), axis=1), 0, axis=1
    )


def _tree_attributes(trees: list[Tree]) -> dict[str, Any]:
    """Tree i puts its leaf's number in column i. Every node is listed as a leaf, to keep the numbers.

    Before them stands a spare leaf, which is also a lone leaf's second. That keeps the indices of a root's
    two branches apart: if they are equal, onnxruntime up to 1.29 takes the root for a leaf, and a wrong one.
    """
    parts: dict[str, list[Array]] = defaultdict(list)
    roots, n_tests, n_leaves = [], 0, 0
    for index, tree in enumerate(trees):
        # A node asks of each child but the last whether the row goes there. A lone leaf needs a test too.
        is_split = tree.children_left != NO_CHILD
        counts = tree.children_right - tree.children_left if is_split.any() else np.ones(1, int)
        node, branch, first_test = owners(counts), ranks_within(counts), n_tests + starts(counts)
        child, is_last = np.maximum(tree.children_left[node], 0) + branch, branch + 1 == counts[node]
        place = np.where(is_split, first_test, n_leaves + 1 + np.arange(tree.node_count))
        place, is_leaf = np.append(place, n_leaves), np.append(~is_split, True)
        by_category = tree.category_count[node] > 0
        for name, array in {
            "nodes_featureids": np.maximum(tree.feature[node], 0),
            "nodes_modes": np.where(by_category, MEMBER, AT_MOST).astype(np.uint8),
            "nodes_splits": tree.threshold[node],
            "nodes_missing_value_tracks_true": tree.missing_child[node] == child,
            "nodes_truenodeids": place[child],
            "nodes_trueleafs": is_leaf[child],
            "nodes_falsenodeids": np.where(is_last, place[child + 1], first_test[node] + branch + 1),
            "nodes_falseleafs": is_last & is_leaf[child + 1],
            "leaf_targetids": np.full(tree.node_count + 1, index),
            "leaf_weights": np.append(0.0, np.arange(tree.node_count)),
        }.items():
            parts[name].append(array)
        for own, wanted in zip(node[by_category], branch[by_category], strict=True):
            # No row has the bin -1, which keeps the set from being empty. NaN ends it.
            bins = np.flatnonzero(branch_of_bin(tree, own) == wanted)
            parts["membership_values"].append(np.append(bins if len(bins) else -1, np.nan))
        roots.append(n_tests)
        n_tests += len(node)
        n_leaves += tree.node_count + 1
    joined = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    _check_size(n_leaves * NODE_BYTES + 8 * len(joined.get("membership_values", ())))
    tensors = ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values")
    return {"n_targets": len(trees), "tree_roots": roots} | {
        name: numpy_helper.from_array(array) if name in tensors else array.astype(np.int64).tolist()
        for name, array in joined.items()
    }


def _scores(graph: Graph, parts: Additive, trees: list[Tree], leaves: str, offsets: list[str]) -> str:
    values = np.concatenate([tree.value[:, 0] for tree in trees]) * parts.unit
    first_nodes = starts(np.array([tree.node_count for tree in trees]))
    each = graph.add("Gather", values, graph.add("Add", leaves, first_nodes))
    if parts.link == AVERAGE:
        return graph.add("Div", graph.add("ReduceSum", each, [1], keepdims=0), parts.n_trees * parts.unit)
    n_columns, per_round = len(parts.baseline), parts.n_learned_scores
    by_round = graph.add("Reshape", each, [0, parts.n_trees * values.shape[1] // per_round, per_round])
    sums = graph.add("ReduceSum", by_round, [1], keepdims=0)
    if offsets:
        given = graph.add("Concat", *(graph.add("Unsqueeze", name, [1]) for name in offsets), axis=1)
        sums = graph.add("Add", sums, given)
    sums = graph.add("Pad", sums, [0, n_columns - per_round, 0, 0])
    return graph.add("Add", sums, parts.baseline)
