"""Launches `kernels/queries.cu` and `kernels/risk_sets.cu`. Nothing is allocated or read in a round."""

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import joint_program
from gputree.core.losses import Joint
from gputree.core.queries import Queries
from gputree.core.risk_sets import RISK_PIECE_ROWS, RiskSets
from gputree.core.types import ROW


class CudaQueries:
    def __init__(self, device: Device, queries: Queries) -> None:
        n_rows, given = len(queries.rows), ("rows", "starts", "gains", "units", "discounts")
        self._launch = Launcher(
            device,
            joint_program(),
            **{name: device.upload(getattr(queries, name)) for name in given},
            n_queries=queries.n_terms,
            n_leaders=queries.n_leaders,
            top=queries.top,
            place_scores=device.empty((n_rows,), np.float64),
            place_odds=device.empty((n_rows,), np.float64),
            place_discounts=device.empty((n_rows,), np.float64),
            leaders=device.empty((n_rows,), ROW),
        )

    def differentiate(self, scores: DeviceArray, hessians: DeviceArray, gradients: DeviceArray) -> None:
        launch = self._launch
        launch.over_warps(
            "pair_rows", launch["n_queries"], scores=scores, hessians=hessians, gradients=gradients
        )

    def find_terms(self, scores: DeviceArray, terms: DeviceArray) -> None:
        self._launch.over_warps("score_queries", len(terms), scores=scores, terms=terms)


class CudaRiskSets:
    def __init__(self, device: Device, sets: RiskSets) -> None:
        given = (
            "events",
            "ordered_weights",
            "event_weights",
            "order",
            "last_at_risk",
            "n_reached",
            "event_rows",
        )
        n_rows, n_times = len(sets.order), len(sets.event_times)
        self._launch = Launcher(
            device,
            joint_program(),
            **{name: device.upload(getattr(sets, name)) for name in given},
            risks_within=device.empty((n_rows,), np.float64),
            risks_before=device.empty((-(-n_rows // RISK_PIECE_ROWS),), np.float64),
            hazards_within=device.empty((n_times,), np.float64),
            hazards_before=device.empty((-(-n_times // RISK_PIECE_ROWS),), np.float64),
            n_rows=n_rows,
            n_times=n_times,
            n_terms=sets.n_terms,
        )

    def differentiate(self, scores: DeviceArray, hessians: DeviceArray, gradients: DeviceArray) -> None:
        self._run("risks", scores)
        self._run("hazards", scores)
        self._launch.over_threads(
            "differentiate_risks", len(hessians), scores=scores, hessians=hessians, gradients=gradients
        )

    def find_terms(self, scores: DeviceArray, terms: DeviceArray) -> None:
        self._run("risks", scores)
        self._launch.over_threads("score_events", len(terms), scores=scores, terms=terms)

    def _run(self, sums: str, scores: DeviceArray) -> None:
        within, before = self._launch[f"{sums}_within"], self._launch[f"{sums}_before"]
        self._launch.over_threads(f"run_{sums}", len(within), scores=scores)
        self._launch.per_block("join_pieces", 1, within=within, before=before, n_pieces=len(before))


def on_device(device: Device, joint: Joint) -> CudaQueries | CudaRiskSets:
    if isinstance(joint, Queries):
        return CudaQueries(device, joint)
    assert isinstance(joint, RiskSets)
    return CudaRiskSets(device, joint)
