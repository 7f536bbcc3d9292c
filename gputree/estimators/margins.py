"""What the automatic fit adds to each quantile, so that it covers its share of new rows.

A long fit covers that share of its training rows, but lies too near the middle of others: at 0.9 it covered
78% to 87% of the held-out rows of five public tables, whatever the size of its leaves.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.local import on_host
from gputree.core.types import Array
from gputree.estimators.parameters import AUTO
from gputree.model.fitted import FittedEnsemble

MARGIN = "quantile_margin"
Margins = float | list[float]


class Residuals(NamedTuple):
    """Of rows that a model did not learn from."""

    values: Array  # (rows, quantiles)
    weights: Array


def margins_of(held_out: Sequence[Residuals], quantiles: Any) -> Margins:
    """Each is its own quantile of the residuals, which is also the constant that lowers their loss most."""
    values, weights = (np.concatenate(own) for own in zip(*held_out, strict=True))
    margins = [
        float(np.quantile(column, share, weights=weights, method="inverted_cdf"))
        for column, share in zip(values.T, np.ravel(quantiles), strict=True)
    ]
    return margins if len(margins) > 1 else margins[0]


def with_margins(model: FittedEnsemble, margins: Margins) -> FittedEnsemble:
    ensemble = replace(model.ensemble, baseline=model.ensemble.baseline + margins)
    return model._replace(ensemble=ensemble, chosen=model.chosen | {MARGIN: margins})


def learning_offsets(offsets: Any, parameters: dict[str, Any], n_rows: int) -> Any:
    """Scores that start too low by the margins make the baseline carry them, also through a warm start."""
    margins = parameters.get(MARGIN, AUTO)
    if margins == AUTO or parameters["loss"] != "quantile":
        return offsets
    shape = n_rows, np.size(parameters["quantile"])
    if np.size(margins) not in (1, shape[1]):
        raise ValueError(f"{MARGIN} has {np.size(margins)} numbers, but quantile has {shape[1]}.")
    return (np.zeros(shape) if offsets is None else np.reshape(on_host(offsets), shape)) - margins
