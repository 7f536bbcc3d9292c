"""An ensemble that is gathered piece by piece."""

from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble


class Collection:
    """An ensemble's arrays on the host. They are lengthened in place, so that no node is held twice."""

    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {}

    def more_of(self, name: str, length: int) -> Array:
        """The new end of an array. It must be dropped before the next call."""
        if name not in self._arrays:
            self._arrays[name] = np.empty(length, ENSEMBLE_FIELDS[name][0])
            return self._arrays[name]
        array = self._arrays[name]
        array.resize(len(array) + length, refcheck=False)
        return array[len(array) - length :]

    def add(self, part: Ensemble) -> None:
        for name in ENSEMBLE_FIELDS:
            self.more_of(name, len(getattr(part, name)))[:] = getattr(part, name)

    def ensemble(self, baseline: Array, link: int) -> Ensemble:
        return Ensemble(**self._arrays, baseline=baseline, link=link)
