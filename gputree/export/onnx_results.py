"""An ONNX graph, and its nodes from the summed scores on: link or calibration, and the prediction."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gputree.core.links import EXPONENTIAL, MAX_EXP_ARGUMENT, SOFTMAX, SORTED
from gputree.core.types import Array
from gputree.data.outputs import Outputs
from gputree.export.deployed import LOGIT_MARGIN, CurveInput, Deployed, Isotonic, Member, Sigmoid

Output = tuple[str, int, list[Any]]  # its name, type and shape


class Graph:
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


def results(graph: Graph, model: Deployed, scores: list[str]) -> list[Output]:
    """`scores` has each member's, before any link."""
    link, predicted = model.members[0].parts.link, scores[0]
    if model.outputs:
        return _of_outputs(graph, model.outputs, link, predicted)
    if model.classes is None:
        predicted = _exp(graph, predicted) if link == EXPONENTIAL else predicted
        return [(graph.add("Squeeze", predicted, [1], name="prediction"), TensorProto.DOUBLE, ["rows"])]
    n_classes = len(model.classes)
    if model.is_calibrated:
        each = [
            _calibrated(graph, member, _curve_input(graph, model, own), n_classes)
            for member, own in zip(model.members, scores, strict=True)
        ]
        predicted = graph.add("Div", graph.add("Sum", *each), float(len(each)))
    elif link == SOFTMAX:
        predicted = graph.add("Softmax", predicted, axis=1)
    if threshold := model.threshold:
        measure = graph.add("Gather", predicted, threshold.label, axis=1)
        if threshold.is_on_scores:
            measure = graph.add("Mul", graph.add("Gather", scores[0], 1, axis=1), 2.0 * threshold.label - 1)
        reached = graph.add("GreaterOrEqual", measure, threshold.value)
        winners = graph.add("Where", reached, threshold.label, 1 - threshold.label)
    else:
        winners = graph.add("ArgMax", predicted, axis=1, keepdims=0)
    return [
        _answers(graph, model.classes, winners, ["rows"]),
        (graph.add("Identity", predicted, name="probabilities"), TensorProto.DOUBLE, ["rows", n_classes]),
    ]


def _of_outputs(graph: Graph, outputs: Outputs, link: int, scores: str) -> list[Output]:
    shape = ["rows", len(outputs.names)]
    if (classes := outputs.classes) is not None:
        odds_against = _exp(graph, graph.add("Neg", scores))
        chances = graph.add("Div", 1.0, graph.add("Add", odds_against, 1.0), name="probabilities")
        winners = graph.add("Cast", graph.add("Greater", chances, 0.5), to=TensorProto.INT64)
        return [_answers(graph, classes, winners, shape), (chances, TensorProto.DOUBLE, shape)]
    if link == SORTED:
        scores = graph.add("TopK", scores, shape[1:], largest=0)
        graph.nodes[-1].output.append(graph.free_name(f"{scores}_places"))
    predicted = _exp(graph, scores) if link == EXPONENTIAL else scores
    return [(graph.add("Identity", predicted, name="prediction"), TensorProto.DOUBLE, shape)]


def _answers(graph: Graph, classes: Array, winners: str, shape: list[Any]) -> Output:
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    prediction = graph.add("Gather", labels, winners, name="prediction")
    return prediction, helper.np_dtype_to_tensor_dtype(labels.dtype), shape


def _exp(graph: Graph, values: str) -> str:
    return graph.add("Exp", graph.add("Clip", values, -MAX_EXP_ARGUMENT, MAX_EXP_ARGUMENT))


def _curve_input(graph: Graph, model: Deployed, scores: str) -> str:
    if model.curve_input != CurveInput.SCORES and model.members[0].parts.link == SOFTMAX:
        scores = graph.add("Softmax", scores, axis=1)
    if model.curve_input != CurveInput.LOGITS:
        return scores
    clipped = graph.add("Clip", scores, LOGIT_MARGIN, 1 - LOGIT_MARGIN)
    return graph.add("Log", graph.add("Div", clipped, graph.add("Sub", 1.0, clipped)))


def _calibrated(graph: Graph, member: Member, scores: str, n_classes: int) -> str:
    columns = {
        own.label: _curve(graph, own.curve, graph.add("Gather", scores, [own.column], axis=1))
        for own in member.calibrators
    }
    if n_classes == 2:
        return graph.add("Concat", graph.add("Sub", 1.0, columns[1]), columns[1], axis=1)
    zeros = graph.add("Mul", next(iter(columns.values())), 0.0)  # for a class that its fold lacked
    shares = graph.add("Concat", *(columns.get(label, zeros) for label in range(n_classes)), axis=1)
    total = graph.add("ReduceSum", shares, [1])
    return graph.add("Where", graph.add("Equal", total, 0.0), 1 / n_classes, graph.add("Div", shares, total))


def _curve(graph: Graph, curve: Sigmoid | Isotonic, scores: str) -> str:
    """From a column of scores to one of probabilities."""
    if isinstance(curve, Sigmoid):
        exponent = graph.add("Add", graph.add("Mul", scores, curve.slope), curve.intercept)
        return graph.add("Div", 1.0, graph.add("Add", _exp(graph, exponent), 1.0))
    within = graph.add("Clip", scores, curve.scores[0], curve.scores[-1])
    is_passed = graph.add("Cast", graph.add("GreaterOrEqual", within, curve.scores), to=TensorProto.INT64)
    point = graph.add("Sub", graph.add("ReduceSum", is_passed, [1]), 1)
    start, height, slope = (graph.add("Gather", own, point) for own in (*curve, curve.slopes))
    return graph.add("Add", height, graph.add("Mul", graph.add("Sub", within, start), slope))
