"""Tasks and calls on a Dask cluster, over its own connections, and a wait for them that always ends."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import CancelledError, wait
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
from distributed.protocol import to_serialize

CHECK_SECONDS = 0.25
# How long the scheduler or a worker may be silent, or the cluster idle while it has our tasks.
PATIENCE_SECONDS = 40.0
# How long after us the scheduler may learn of a loss.
NOTICE_SECONDS = 10.0
OPERATION = "gputree"


class Request(NamedTuple):
    worker: str
    function: Callable[..., Awaitable[Any]]  # gets the worker, then the arguments
    arguments: tuple[Any, ...]


class WorkerLost(Exception):
    """A worker that holds some of our state has left the cluster."""


class ClusterError(RuntimeError):
    """Given the cause."""

    def __str__(self) -> str:
        return f"The job cannot go on, since {self.args[0]}"


class Link:
    def __init__(self, client: Client) -> None:
        self.client = client

    def workers(self) -> dict[str, dict[str, Any]]:
        """What the scheduler knows of each worker, by address."""
        return self._ask("identity", n_workers=-1)["workers"]

    def some_workers(self) -> dict[str, dict[str, Any]]:
        """Wait for one to join, if need be."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (workers := self.workers()):
            if time.monotonic() > deadline:
                raise ClusterError(f"the cluster has had no worker for {PATIENCE_SECONDS:.0f} s.")
            time.sleep(CHECK_SECONDS)
        return workers

    def holders(self, futures: list[Future]) -> list[list[str]]:
        found = self._ask("who_has", keys=[future.key for future in futures])
        return [list(found.get(future.key, ())) for future in futures]

    def submit(
        self, work: Callable[..., Any], *arguments: Any, worker: str | None = None, **options: Any
    ) -> Any:
        name = f"gputree.{work.__name__.strip('_')}-{uuid.uuid4().hex}"
        return self.client.submit(work, *arguments, key=name, workers=worker and [worker], **options)

    def results(self, futures: list[Future], needed_workers: Collection[str] = ()) -> list[Any]:
        return self._watch(self.client.gather(futures, asynchronous=True), needed_workers, has_tasks=True)

    def call(self, requests: list[Request], needed_workers: Collection[str]) -> list[Any]:
        """Calls are much quicker than tasks, since the scheduler keeps no track of them."""

        async def call_one(worker: str, parcel: bytes) -> Any:
            if self.client.direct_to_workers or isinstance(self.client.cluster, LocalCluster):
                reply = await getattr(self.client.rpc(worker), OPERATION)(parcel=parcel)
            else:
                reply = await self.client.scheduler.proxy(
                    worker=worker, msg={"op": OPERATION, "parcel": parcel}
                )
            return _opened(unpack(reply))

        async def call_all() -> list[Any]:
            return await asyncio.gather(*map(call_one, [own.worker for own in requests], parcels))

        parcels = [cloudpickle.dumps((own.function, own.arguments, False)) for own in requests]
        return self._watch(call_all(), needed_workers, has_tasks=False)

    def _ask(self, question: str, **arguments: Any) -> Any:
        if (scheduler := self.client.scheduler) is None or self.client.status != "running":
            raise ClusterError("the client has lost its scheduler.")
        try:
            return self.client.sync(
                getattr(scheduler, question), callback_timeout=PATIENCE_SECONDS, **arguments
            )
        except (OSError, TimeoutError) as error:
            raise ClusterError("the scheduler does not answer.") from error

    def _watch(self, coroutine: Any, needed_workers: Collection[str], has_tasks: bool) -> Any:
        """Dask itself would wait for ever on a task that is tied to a lost worker."""
        pending = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        signs_of_life: dict[str, tuple[Any, float]] = {}
        try:
            while wait([pending], CHECK_SECONDS).not_done:
                self._check(needed_workers, has_tasks, signs_of_life)
            return pending.result()
        except ClusterError:
            raise
        except Exception as error:
            is_broken_call = isinstance(error, OSError) and not has_tasks
            deadline = time.monotonic() + NOTICE_SECONDS * is_broken_call
            self._check(needed_workers, has_tasks, signs_of_life)
            while time.monotonic() < deadline:
                time.sleep(CHECK_SECONDS)
                self._check(needed_workers, has_tasks, signs_of_life)
            if is_broken_call:
                raise ClusterError(f"a worker cannot be reached: {error}") from error
            if isinstance(error, CancelledError | KilledWorker):
                raise ClusterError(
                    f"a partition is lost, and Dask cannot make it again: {error!r}"
                ) from error
            raise
        finally:
            pending.cancel()

    def _check(
        self, needed_workers: Collection[str], has_tasks: bool, signs_of_life: dict[str, tuple[Any, float]]
    ) -> None:
        workers, now = self.workers(), time.monotonic()
        if not set(needed_workers) <= set(workers):
            raise WorkerLost
        is_busy = not has_tasks or any(self._ask("processing").values())
        signs = {"no worker can run its tasks.": is_busy and now}
        for address, worker in workers.items():
            signs[f"the worker {address} does not answer."] = worker["last_seen"]
            signs[f"the worker {address} is paused for lack of memory."] = (
                worker["status"] != "paused" and now
            )
        for trouble, sign in signs.items():
            if trouble not in signs_of_life or signs_of_life[trouble][0] != sign:
                signs_of_life[trouble] = sign, now
            elif now - signs_of_life[trouble][1] > PATIENCE_SECONDS:
                raise ClusterError(trouble)


def accept_calls() -> None:
    """From a task. Dask's own shuffle reaches its workers in the same way.

    `handlers` is private to Dask, so pyproject.toml bounds its version, and CI runs both ends of that range.
    """
    worker = get_worker()

    async def serve(parcel: bytes) -> Any:
        function, arguments, to_peer = unpack(parcel)
        outcome: tuple[Any, Exception | None]
        try:
            outcome = await function(worker, *arguments), None
        except Exception as error:
            outcome = None, error
        return {"outcome": to_serialize(outcome)} if to_peer else cloudpickle.dumps(outcome)

    worker.handlers[OPERATION] = serve


async def call_peer(worker: Any, request: Request) -> Any:
    """From one worker to another. Arrays in the answer travel without a copy."""
    if request.worker == worker.address:
        return await request.function(worker, *request.arguments)
    parcel = cloudpickle.dumps((request.function, request.arguments, True))
    return _opened((await getattr(worker.rpc(request.worker), OPERATION)(parcel=parcel))["outcome"])


def _opened(outcome: tuple[Any, Exception | None]) -> Any:
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def unpack(parcel: bytes) -> Any:
    return pickle.loads(parcel)
