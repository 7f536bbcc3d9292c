"""The way into the ONNX export, which can be imported without that extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from sklearn.base import BaseEstimator

from gputree.core.docstrings import documented
from gputree.export.deployed import deployed, offset_columns


@documented
def export_onnx(model: BaseEstimator, *, offset: str | Sequence[str] | None = None) -> Any:
    """The model in ONNX, in float64. It needs the extra `onnx`, and runs in onnxruntime 1.23 or later.

    A model of numbers alone takes one float64 matrix, `X`. Any other takes a vector for each column: strings
    for text, and float64 for all else. Missing is NaN, or a string that is no category.

    A column that was midnight in every training row is in days since 1970, whatever its type, and any other
    time is in microseconds. Each such input's `doc_string` names its unit.

    Parameters
    ----------
    model : estimator
        A fitted gputree model, also inside scikit-learn's `CalibratedClassifierCV` (sigmoid or isotonic),
        `FixedThresholdClassifier` or `TunedThresholdClassifierCV`.
    offset : str or list of str
        Names one more input for a booster's offset, or one for each of more than two classes. A model that
        was fitted with an offset needs it.

    Returns
    -------
    onnx.ModelProto
        Its outputs are `prediction`, `probabilities` (for classes) and `leaves`.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> import onnxruntime
    >>> session = onnxruntime.InferenceSession(gputree.export_onnx(model).SerializeToString())
    >>> inputs = {"age": X["age"].to_numpy(float), "town": X["town"].to_numpy(object)}
    >>> session.run(["prediction"], inputs)[0].tolist()
    ['left', 'left', 'stayed', 'stayed']
    """
    if find_spec("onnx") is None:
        raise ImportError(
            "Exporting to ONNX needs the package onnx. Install it, or the extra 'onnx' of gputree-learn."
        )
    from gputree.export.onnx_graph import onnx_model

    whole = deployed(model)
    return onnx_model(whole, type(model).__name__, offset_columns(whole.members[0].parts, offset))
