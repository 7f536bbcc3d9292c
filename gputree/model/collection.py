"""An ensemble that is gathered piece by piece."""

from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble


class Collection:
    """An ensemble's arrays on the host. They are lengthened in place, so that no node is held twice."""

    def __init__(self, n_parts: float = 1) -> None:
        """Room is taken for so many parts like the first. Lengthening holds the GIL, and this need not."""
        self._n_parts = n_parts
        self._arrays: dict[str, Any] = {}
        self._lengths = dict.fromkeys(ENSEMBLE_FIELDS, 0)

    @property
    def n_trees(self) -> int:
        return self._lengths["node_count"]

    def _more_of(self, name: str, length: int) -> Array:
        """The new end of an array. It must be dropped before the next call."""
        if name not in self._arrays:
            self._arrays[name] = np.empty(int(self._n_parts * length), ENSEMBLE_FIELDS[name][0])
        array, start = self._arrays[name], self._lengths[name]
        self._lengths[name] += length
        if start + length > len(array):
            array.resize(start + length, refcheck=False)
        return array[start : start + length]

    def add(self, part: Ensemble) -> None:
        for name in ENSEMBLE_FIELDS:
            self._more_of(name, len(getattr(part, name)))[:] = getattr(part, name)

    def ensemble(self, baseline: Array, link: int) -> Ensemble:
        for name, array in self._arrays.items():
            array.resize(self._lengths[name], refcheck=False)
        return Ensemble(**self._arrays, baseline=baseline, link=link)
