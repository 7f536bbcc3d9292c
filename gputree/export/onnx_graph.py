"""A model as an ONNX graph in float64.

One TreeEnsemble operator finds each row's leaves. Their values are then looked up, summed and linked.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gputree.core.links import AVERAGE, EXPONENTIAL, MAX_EXP_ARGUMENT, SOFTMAX
from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import Array
from gputree.core.version import VERSION
from gputree.data.schema import Feature
from gputree.export.checks import refuse_to_raise_errors
from gputree.model.additive import Additive, additive
from gputree.model.ensemble import trees_per_round
from gputree.model.tree import NO_CHILD, Tree, branch_of_bin

ML = "ai.onnx.ml"
OPERATOR_SETS, IR_VERSION = {"": 21, ML: 5}, 10
AT_MOST, MEMBER = 0, 6  # modes of a TreeEnsemble's node
# A protocol buffer holds 2 GB. Beside its values, a node takes up to this many bytes, and a category 8.
MAX_BYTES, NODE_BYTES = 2**31 - 1, 24


class _Graph:
    def __init__(self, input_names: list[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._taken = set(input_names)

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """An input is a name, or else a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = self.free_name(name or f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self.constants.append(
            numpy_helper.from_array(np.asarray(value), self.free_name(f"constant_{len(self.constants)}"))
        )
        return self.constants[-1].name


def onnx_model(model: Any, offsets: list[str]) -> Any:
    parts = additive(model)
    refuse_to_raise_errors(model, "ONNX")
    schema, classes, n_columns = parts.schema, parts.model.classes, len(parts.baseline)
    _check_size(parts.n_nodes * (NODE_BYTES + 8 * (n_columns if parts.link == AVERAGE else 1)))
    if schema.is_numeric:
        graph, cells = _Graph(["X", *offsets]), "X"
        inputs = [helper.make_tensor_value_info("X", TensorProto.DOUBLE, ["rows", len(schema.features)])]
    else:
        if "" in schema.display_names:
            raise ValueError("ONNX cannot have an input without a name. Name the column, and train again.")
        graph, named = (
            _Graph([*schema.display_names, *offsets]),
            list(zip(schema.display_names, schema.features, strict=True)),
        )
        inputs = [
            helper.make_tensor_value_info(name, _input_type(feature), ["rows"]) for name, feature in named
        ]
        cells = graph.add(
            "Concat", *(graph.add("Unsqueeze", _numbers(graph, *pair), [1]) for pair in named), axis=1
        )

    if taken := [own.name for own in inputs if own.name in offsets]:
        raise ValueError(f"The offset needs an input of its own, but {taken[0]!r} holds features.")
    inputs += [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in offsets]

    trees = [tree for tree, _ in parts.trees()]
    found = graph.add("TreeEnsemble", cells, domain=ML, **_tree_attributes(trees))
    leaves = graph.add("Cast", found, to=TensorProto.INT64, name="leaves")
    predicted = _predictions(graph, parts, trees, leaves, offsets)
    outputs: list[tuple[str, int, list[Any]]]
    if classes is None:
        outputs = [(graph.add("Squeeze", predicted, [1], name="prediction"), TensorProto.DOUBLE, ["rows"])]
    else:
        labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
        label_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
        winners = graph.add("ArgMax", predicted, axis=1, keepdims=0)
        outputs = [
            (graph.add("Gather", labels, winners, name="prediction"), label_type, ["rows"]),
            (graph.add("Identity", predicted, name="probabilities"), TensorProto.DOUBLE, ["rows", n_columns]),
        ]
    outputs.append((leaves, TensorProto.INT64, ["rows", len(trees)]))
    described = [helper.make_tensor_value_info(*output) for output in outputs]
    return helper.make_model(
        helper.make_graph(graph.nodes, type(model).__name__, inputs, described, graph.constants),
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


def _input_type(feature: Feature) -> int:
    return (
        TensorProto.STRING
        if feature.levels is not None and feature.levels.dtype == object
        else TensorProto.DOUBLE
    )


def _numbers(graph: _Graph, name: str, feature: Feature) -> str:
    """A category becomes its bin, or NaN if training never saw it."""
    if feature.levels is None or feature.bins is None:
        return name
    keys, bins = feature.levels, feature.bins.astype(np.int64)
    if keys.dtype != object:
        if len(keys := np.unique(keys.astype(np.float64))) < len(bins):
            raise ValueError(
                f"Column {name!r} has codes that float64 cannot tell apart. Train on them as text."
            )
        name = graph.add("Add", name, 0.0)  # no -0.0
    if not len(keys):
        keys, bins = np.array([""] if keys.dtype == object else [0.0], keys.dtype), np.array([-1])
    tensors = {"keys_tensor": keys, "values_tensor": bins, "default_tensor": np.array([-1])}
    found = graph.add(
        "LabelEncoder", name, domain=ML, **{key: numpy_helper.from_array(a) for key, a in tensors.items()}
    )
    return graph.add("Gather", np.append(np.arange(feature.n_bins), np.nan), found)


def _tree_attributes(trees: list[Tree]) -> dict[str, Any]:
    """Tree i puts its leaf's number in column i. Every node is listed as a leaf, to keep the numbers."""
    parts: dict[str, list[Array]] = defaultdict(list)
    roots, n_tests, n_nodes = [], 0, 0
    for index, tree in enumerate(trees):
        # A node asks of each child but the last whether the row goes there. A lone leaf needs a test too.
        is_split = tree.children_left != NO_CHILD
        counts = tree.children_right - tree.children_left if is_split.any() else np.ones(1, int)
        node, branch, first_test = owners(counts), ranks_within(counts), n_tests + starts(counts)
        child, is_last = np.maximum(tree.children_left[node], 0) + branch, branch + 1 == counts[node]
        other = np.minimum(child + 1, tree.node_count - 1)
        place = np.where(is_split, first_test, n_nodes + np.arange(tree.node_count))
        by_category = tree.category_count[node] > 0
        for name, array in {
            "nodes_featureids": np.maximum(tree.feature[node], 0),
            "nodes_modes": np.where(by_category, MEMBER, AT_MOST).astype(np.uint8),
            "nodes_splits": tree.threshold[node],
            "nodes_missing_value_tracks_true": tree.missing_child[node] == child,
            "nodes_truenodeids": place[child],
            "nodes_trueleafs": ~is_split[child],
            "nodes_falsenodeids": np.where(is_last, place[other], first_test[node] + branch + 1),
            "nodes_falseleafs": is_last & ~is_split[other],
            "leaf_targetids": np.full(tree.node_count, index),
            "leaf_weights": np.arange(tree.node_count, dtype=np.float64),
        }.items():
            parts[name].append(array)
        for own, wanted in zip(node[by_category], branch[by_category], strict=True):
            # No row has the bin -1, which keeps the set from being empty. NaN ends it.
            bins = np.flatnonzero(branch_of_bin(tree, own) == wanted)
            parts["membership_values"].append(np.append(bins if len(bins) else -1, np.nan))
        roots.append(n_tests)
        n_tests, n_nodes = n_tests + len(node), n_nodes + tree.node_count
    joined = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    _check_size(n_nodes * NODE_BYTES + 8 * len(joined.get("membership_values", ())))
    tensors = ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values")
    return {"n_targets": len(trees), "tree_roots": roots} | {
        name: numpy_helper.from_array(array) if name in tensors else array.astype(np.int64).tolist()
        for name, array in joined.items()
    }


def _predictions(graph: _Graph, parts: Additive, trees: list[Tree], leaves: str, offsets: list[str]) -> str:
    values = np.concatenate([tree.value[:, 0] for tree in trees]) * parts.unit
    first_nodes = starts(np.array([tree.node_count for tree in trees]))
    each = graph.add("Gather", values, graph.add("Add", leaves, first_nodes))
    if parts.link == AVERAGE:
        return graph.add("Div", graph.add("ReduceSum", each, [1], keepdims=0), parts.n_trees * parts.unit)
    n_columns, per_round = len(parts.baseline), trees_per_round(len(parts.baseline))
    by_round = graph.add("Reshape", each, [0, parts.n_trees // per_round, per_round])
    sums = graph.add("ReduceSum", by_round, [1], keepdims=0)
    if offsets:
        given = graph.add("Concat", *(graph.add("Unsqueeze", name, [1]) for name in offsets), axis=1)
        sums = graph.add("Add", sums, given)
    sums = graph.add("Pad", sums, [0, n_columns - per_round, 0, 0])
    scores = graph.add("Add", sums, parts.baseline)
    if parts.link == EXPONENTIAL:
        return graph.add("Exp", graph.add("Clip", scores, -MAX_EXP_ARGUMENT, MAX_EXP_ARGUMENT))
    return graph.add("Softmax", scores, axis=1) if parts.link == SOFTMAX else scores
