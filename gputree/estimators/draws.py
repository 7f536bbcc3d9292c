"""A warm start goes on with the earlier fit's random draws, so rows that were unseen stay so."""

from typing import Any

import numpy as np

from gputree.core.types import KEY, Array
from gputree.estimators.parameters import resolve_key
from gputree.model.fitted import Draws, FittedEnsemble


def continued_draws(
    earlier: FittedEnsemble | None, random_state: Any, n_rows: int, share: float
) -> tuple[Array, Draws]:
    """The fit's key, and its draws. Their share is None unless all the trees have drawn alike."""
    key = np.array([earlier.draws.key], KEY) if earlier and earlier.draws else resolve_key(random_state)
    draws = Draws(key.item(), n_rows, share)
    return key, draws if earlier is None or earlier.draws == draws else draws._replace(share=None)
