"""Frames and arrays that lie on a cluster's workers."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from numbers import Number
from operator import getitem
from typing import Any

import cloudpickle
import pyarrow as pa
from distributed import Client, Future, get_client

from gputree.backends.cluster.link import ClusterError, Link, unpack
from gputree.backends.local import in_one_order, on_host
from gputree.core.progress import Report, report_nothing
from gputree.data.inputs import column_keys, is_dask_collection
from gputree.data.parts import map_all
from gputree.data.survey import PartedRows

# Longer work, such as a model, is sent once and not with each part's task.
MAX_REPEATED_BYTES = 1 << 16
# So many rows at a partition's start, middle and end show that Dask has made it again with others.
CHECKED_ROWS = 8


class ClusterPartitions:
    on_cluster = True

    def __init__(self, link: Link, futures: list[Future]) -> None:
        self.link, self.futures, self.n_parts = link, futures, len(futures)
        self.report: Report = report_nothing
        self.checksums: dict[int, int] = {}  # of each part, from its first use

    @classmethod
    def empty(cls, client: Client) -> "ClusterPartitions":
        return cls(Link(client), [])

    def load(self, readers: Mapping[int, Callable[[], tuple[Any, Any]]]) -> list[Any]:
        """Each gives a part, which stays on its worker, and something to return. New parts come in order."""
        self.report(f"Reading {len(readers):,} parts on the cluster", 0.0)
        pairs = [self.link.submit(_load, cloudpickle.dumps(reader)) for reader in readers.values()]
        for part, pair in zip(readers, pairs, strict=True):
            self.futures[part : part + 1] = [self.link.submit(getitem, pair, 0)]
        self.n_parts = len(self.futures)
        return self.link.results([self.link.submit(getitem, pair, 1) for pair in pairs])

    def map(
        self, work: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]], names: Sequence[str] | None
    ) -> list[Any]:
        self.report(f"Reading {len(arguments):,} parts on the cluster", 0.0)
        link, shared = self.link, cloudpickle.dumps(work)
        if len(shared) > MAX_REPEATED_BYTES:
            shared = link.submit(bytes, shared)
        answers = link.results(
            [
                link.submit(
                    _apply, shared, self.futures[part], cloudpickle.dumps(own), self.checksums.get(part)
                )
                for part, own in arguments.items()
            ]
        )
        self.checksums.update(zip(arguments, (checksum for checksum, _ in answers), strict=True))
        return [result for _, result in answers]


def open_collections(X: Any, *vectors: Any) -> tuple[PartedRows, list[Any]]:
    """A Dask frame or array, kept on the workers, and some values for each row, brought here."""
    try:
        link = Link(get_client())
    except ValueError as error:
        raise ValueError(
            "A Dask collection needs a client. Start one with dask.distributed.Client, or pass X.compute()."
        ) from error
    X, *kept = in_one_order(X, *vectors, scheduler=link.client)
    X = X.persist(scheduler=link.client)
    partitions = ClusterPartitions(link, link.client.compute(row_blocks(X)))
    keys, n_features = column_keys(stand_in(X)) if hasattr(X, "columns") else (None, X.shape[1])
    if any(map(is_dask_collection, kept)):  # so that they cannot belong to an earlier making of the rows
        map_all(partitions, len, None)
    here = [link.results([link.client.compute(own)])[0] if is_dask_collection(own) else own for own in kept]
    return PartedRows(partitions, keys, n_features), here


def stand_in(frame: Any) -> Any:
    """A few made-up rows with a Dask frame's columns."""
    from dask.dataframe.utils import make_meta, meta_nonempty

    return meta_nonempty(make_meta(frame))


def row_blocks(X: Any) -> list[Any]:
    """A collection's partitions, each with all columns, as delayed values."""
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, rows and features, but has {X.ndim}.")
    return list(X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel())


def _load(loader: bytes) -> Any:
    return unpack(loader)()


def _apply(work: bytes, frame: Any, arguments: bytes, checksum: int | None) -> tuple[int, Any]:
    return verified_checksum(frame, checksum), unpack(work)(on_host(frame), *unpack(arguments))


def verified_checksum(frame: Any, earlier: int | None) -> int:
    """Any use of a partition may get one that Dask has made again, even if no shard was lost."""
    n_rows = len(frame)
    firsts = (0, n_rows // 2, max(n_rows - CHECKED_ROWS, 0))
    texts = [_as_text(frame, slice(first, first + CHECKED_ROWS)) for first in firsts]
    checksum = zlib.crc32(ascii((n_rows, texts)).encode())
    if earlier not in (None, checksum):
        raise ClusterError("Dask has made a lost partition again with other rows. Make X reproducible.")
    return checksum


def _as_text(frame: Any, rows: slice) -> str:
    """Equal cells may differ in their bytes, after a journey or in another making."""
    if isinstance(frame, pa.Table):
        plain = [
            own.cast(own.type.value_type) if pa.types.is_dictionary(own.type) else own
            for own in frame[rows].columns
        ]
        return "".join(str(own.combine_chunks()) for own in plain)
    cells = on_host(frame.iloc[rows]).to_numpy(object) if hasattr(frame, "iloc") else on_host(frame[rows])
    return str([own for own in cells.ravel().tolist() if isinstance(own, str | Number | date)])
