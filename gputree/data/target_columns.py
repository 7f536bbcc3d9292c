"""A `y` of several columns, checked and turned into a matrix of floats. A label is 0 for no and 1 for yes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gputree.core.types import MAX_CLASSES, Array
from gputree.data.labels import as_vector, encode_classes, finite_numbers
from gputree.data.names import listing, match_keys
from gputree.data.outputs import OutputKind, Outputs

Column = tuple[str, Array]  # what an error calls it, and its values


class _Opened(NamedTuple):
    source: Any  # a narwhals frame or an array
    keys: Sequence[Any]

    def columns(self, keys: Sequence[Any], name: str, n_rows: int) -> list[Column]:
        is_frame, found = isinstance(self.source, nw.DataFrame), []
        for key in keys:
            cells = self.source.get_column(key).to_native() if is_frame else self.source[:, key]
            title = f"the column {key!r} of {name}"
            found.append((title, as_vector(cells, title, n_rows)))
        return found


def learn_columns(y: Any, n_rows: int, are_labels: bool) -> tuple[Array, Outputs] | None:
    """None unless `y`, which is on the host, has several columns."""
    if (opened := _open(y)) is None or len(opened.keys) < 2:
        return None
    if len(opened.keys) > MAX_CLASSES:
        raise ValueError(f"y has {len(opened.keys):,} columns, and the limit is {MAX_CLASSES:,}.")
    columns, names = opened.columns(opened.keys, "y", n_rows), tuple(map(str, opened.keys))
    outputs = Outputs(OutputKind.TARGETS, names)
    if are_labels:
        classes = _two_classes(columns)
        outputs = Outputs(OutputKind.LABELS, names, tuple(classes.tolist()), classes.dtype.str)
    return _encoded(columns, outputs), outputs


def known_targets(outputs: Outputs, y: Any, name: str, n_rows: int) -> Array:
    """A new `y` on the host, in a model's terms. A frame's columns are found by their names."""
    if outputs.kind == OutputKind.QUANTILES:
        return finite_numbers(as_vector(y, name, n_rows), name)
    opened, n_wanted = _open(y), len(outputs.names)
    keys = opened.keys if opened else [0]
    if opened and isinstance(opened.source, nw.DataFrame):
        is_unnamed = outputs.names == tuple(map(str, range(n_wanted)))
        keys = match_keys(keys, range(n_wanted) if is_unnamed else outputs.names) or keys
    if opened is None or len(keys) != n_wanted:
        raise ValueError(f"The model has {n_wanted} {outputs.kind}, but {name} has {len(keys)} columns.")
    return _encoded(opened.columns(keys, name, n_rows), outputs)


def _open(y: Any) -> _Opened | None:
    """None unless it has rows and columns."""
    if isinstance(frame := nw.from_native(y, pass_through=True), nw.DataFrame):
        return _Opened(frame, frame.columns)
    is_list = isinstance(y, list | tuple)
    if len(getattr(y, "shape", ())) == 1 or (is_list and not (y and np.ndim(y[0]))):
        return None
    array = y.toarray() if issparse(y) else np.asanyarray(y, object if is_list else None)
    if array.ndim != 2:
        return None
    return _Opened(array if np.ma.isMaskedArray(array) else np.asarray(array), range(array.shape[1]))


def _two_classes(columns: list[Column]) -> Array:
    seen: list[Array] = []
    for title, values in columns:
        seen.append(encode_classes(values, name=title)[0])
        if len(distinct := {value for own in seen for value in own.tolist()}) > 2 or (
            len({isinstance(value, str) for value in distinct}) > 1
        ):
            raise ValueError(
                "Several labels must all hold the same two values, such as 0 and 1, but with "
                f"{title} there are {listing(sorted(distinct, key=str))}. For more classes, fit a model "
                "for each column."
            )
    if len(classes := np.unique(np.concatenate(seen))) < 2:
        raise ValueError(
            f"Boosting needs two classes or more, but y has one class: {listing(classes.tolist())}."
        )
    return classes


def _encoded(columns: list[Column], outputs: Outputs) -> Array:
    matrix = np.empty((len(columns[0][1]), len(columns)))
    for number, (title, values) in enumerate(columns):
        if not outputs.answers:
            matrix[:, number] = finite_numbers(values, title)
            continue
        is_no, is_yes = (values == answer for answer in outputs.answers)
        if len(others := values[~(is_no | is_yes)]):
            raise ValueError(
                f"The model's labels are {listing(outputs.answers)}, but {title} holds "
                f"{listing(np.unique(others).tolist())}."
            )
        matrix[:, number] = is_yes
    return matrix
