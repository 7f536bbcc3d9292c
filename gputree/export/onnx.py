"""The way into the ONNX export, which can be imported without that extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from gputree.export.checks import offset_columns
from gputree.export.deployed import deployed


def export_onnx(model: Any, *, offset: str | Sequence[str] | None = None) -> Any:
    """An `onnx.ModelProto` with the outputs `prediction`, `probabilities` (for classes) and `leaves`.

    A model of numbers alone takes one float64 matrix, `X`. Any other takes a vector for each column.
    `offset` names one more input for a booster's offset, or one for each of more than two classes.
    """
    if find_spec("onnx") is None:
        raise ImportError("Exporting to ONNX needs the package onnx. Install it, or gputree's extra 'onnx'.")
    from gputree.export.onnx_graph import onnx_model

    whole = deployed(model)
    return onnx_model(whole, type(model).__name__, offset_columns(whole.members[0].parts, offset))
