"""Frames and arrays that lie on a cluster's workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
from distributed import Client, Future, get_client

from gputree.backends.cluster.link import Link, unpack
from gputree.backends.local import in_one_order, on_host
from gputree.core.progress import Report, report_nothing
from gputree.data.inputs import column_keys, is_dask_collection
from gputree.data.survey import PartedRows

# Longer work, such as a model, is sent once and not with each part's task.
MAX_REPEATED_BYTES = 1 << 16


class ClusterPartitions:
    on_cluster = True

    def __init__(self, link: Link, futures: list[Future]) -> None:
        self.link, self.futures, self.n_parts = link, futures, len(futures)
        self.report: Report = report_nothing

    @classmethod
    def loaded(cls, client: Client, loaders: Sequence[Callable[[], Any]]) -> "ClusterPartitions":
        link = Link(client)
        return cls(link, [link.submit(_load, cloudpickle.dumps(loader)) for loader in loaders])

    def map(
        self, work: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]], names: Sequence[str] | None
    ) -> list[Any]:
        self.report(f"Reading {len(arguments):,} parts on the cluster", 0.0)
        link, shared = self.link, cloudpickle.dumps(work)
        if len(shared) > MAX_REPEATED_BYTES:
            shared = link.submit(bytes, shared)
        return link.results(
            [
                link.submit(_apply, shared, self.futures[part], cloudpickle.dumps(own))
                for part, own in arguments.items()
            ]
        )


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
    keys, n_features = column_keys(X._meta_nonempty) if hasattr(X, "columns") else (None, X.shape[1])
    here = [link.results([link.client.compute(own)])[0] if is_dask_collection(own) else own for own in kept]
    return PartedRows(partitions, keys, n_features), here


def row_blocks(X: Any) -> list[Any]:
    """A collection's partitions, each with all columns, as delayed values."""
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, rows and features, but has {X.ndim}.")
    return list(X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel())


def _load(loader: bytes) -> Any:
    return unpack(loader)()


def _apply(work: bytes, frame: Any, arguments: bytes) -> Any:
    return unpack(work)(on_host(frame), *unpack(arguments))
