"""A model's arrays stay on a card between calls. If they do not fit, they pass through in groups of trees.

They hang on the `Tree` or `Ensemble` by a weak key, so they go when it does, and no pickle or copy has them.
Nothing here changes once it is on the card, so threads share it without a lock.
"""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.sizing import tile_bounds
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Enough for the answers of each method of prediction, and the columns of a table.
N_RECENT_COPIES = 4

Group = dict[str, Any]  # kernel arguments that describe some consecutive trees

# By model, and then by card and purpose.
_KEPT: WeakKeyDictionary[Tree | Ensemble, dict[tuple[int, str], list[Any]]] = WeakKeyDictionary()
_INHERITED: list[Any] = []


class Form(NamedTuple):
    """How some kernels read a model."""

    purpose: str
    tree_starts: Array  # the bytes before each tree, and last those of all
    group: Callable[[int, int], Group]  # on the host, given the first tree and the number of them
    most_group_bytes: int = 1 << 62


def holds_any() -> bool:
    return len(_KEPT) > 0


def release() -> None:
    """Free what every model has on every card. Running calls hold theirs until they end."""
    _KEPT.clear()


def _disown() -> None:
    """A forked child may neither read its parent's device memory nor free it."""
    _INHERITED.extend(_KEPT.values())
    _KEPT.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


class Keeper:
    """Brings models to a card. A fit's keeper leaves nothing there.

    It must outlast the device's last wait, since it holds what the kernels read while another thread may
    release that.
    """

    def __init__(self, device: Device, keeps: bool) -> None:
        self._device, self._keeps = device, keeps
        self._in_use: list[Any] = []

    def groups(self, model: Tree | Ensemble, form: Form) -> Iterator[Group]:
        """The kernels that read a group must be launched before the next one is taken."""
        if groups := self._kept(model, form.purpose):
            return iter(groups)
        n_bytes = form.tree_starts[-1]
        if n_bytes > self._budget():
            release()
        if n_bytes > (budget := self._budget()):
            return self._uploaded(form, budget // 2)  # the caller holds a group while the next one goes up
        if not self._keeps:
            return self._uploaded(form, n_bytes)
        groups = list(self._uploaded(form, n_bytes))
        self._keep(model, form.purpose, groups)
        return iter(groups)

    def copy_of(self, model: Tree | Ensemble, array: Array) -> DeviceArray:
        """For an array that the next call with this model is likely to bring again."""
        if not self._keeps:
            return self._device.upload(array)
        recent = self._kept(model, "recent")
        for known, copy in recent:
            if _is_same(known, array):
                return copy
        [copy] = self._device.upload_lasting({"copy": array}).values()
        known = array.copy() if array.flags.writeable else array
        self._keep(model, "recent", [(known, copy), *recent][:N_RECENT_COPIES])
        return copy

    def _kept(self, model: Tree | Ensemble, purpose: str) -> list[Any]:
        self._in_use.append(kept := _KEPT.get(model, {}).get((self._device.card, purpose), []))
        return kept

    def _keep(self, model: Tree | Ensemble, purpose: str, kept: list[Any]) -> None:
        self._in_use.append(kept)
        _KEPT.setdefault(model, {})[self._device.card, purpose] = kept

    def _budget(self) -> int:
        return int(tuning.TUNING.budget_share * self._device.free_bytes())

    def _uploaded(self, form: Form, most_bytes: int) -> Iterator[Group]:
        device, n_trees = self._device, len(form.tree_starts) - 1
        bounds = tile_bounds(form.tree_starts, min(most_bytes, form.most_group_bytes), 1, n_trees)
        for first, end in pairwise(bounds.tolist()):
            group = form.group(first, end - first) | {
                "n_earlier_trees": first,
                "n_trees": end - first,
                "n_later_trees": n_trees - end,
            }
            arrays = {name: own for name, own in group.items() if isinstance(own, np.ndarray)}
            if self._keeps:
                yield group | device.upload_lasting(arrays)
            else:
                yield group | {name: device.upload(own) for name, own in arrays.items()}


def _is_same(known: Array, array: Array) -> bool:
    """Bit for bit. A view of a tree's read-only values need not be read for that."""
    if (known.shape, known.dtype) != (array.shape, array.dtype):
        return False
    return known.__array_interface__ == array.__array_interface__ or known.tobytes() == array.tobytes()
