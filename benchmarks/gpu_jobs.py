"""What the GPU report times, most important first, and who runs each job."""

from typing import NamedTuple

from benchmarks.workloads import EVERY_WORKLOAD

OURS = "gputree"
HOST_ONLY_PEERS = ("CatBoost",)


class Entrant(NamedTuple):
    contender: str
    device: str = "cuda"
    input_on_device: bool = False

    @property
    def label(self) -> str:
        if self.device == "cpu":
            return f"{self.contender} CPU"
        return f"{self.contender} CUDA, {'device' if self.input_on_device else 'host'} input"


class Job(NamedTuple):
    workload: str
    target_seconds: float | None = None  # an aim for an H100
    scale: float = 1.0  # on the workload's rows
    is_device_first: bool = True  # whether the target is for device input
    fits_device: bool = True  # a frame or a sparse matrix cannot lie there
    suits_cpu: bool = True  # it is not expected to take minutes there
    peers: tuple[str, ...] = ("XGBoost", "bonsai")
    emulated_rows: int = 600  # fewer where many columns, or a search for settings, would take minutes

    @property
    def lead(self) -> Entrant:
        return Entrant(OURS, input_on_device=self.is_device_first and self.fits_device)

    def rivals(self) -> list[Entrant]:
        """The first peer, if there is one, with the same input as the lead."""
        return [self.lead._replace(contender=peer) for peer in self.peers[:1]]

    def entrants(self) -> list[Entrant]:
        places = (True, False) if self.fits_device else (False,)
        on_gpu = [
            Entrant(contender, input_on_device=on_device)
            for contender in (OURS, *self.peers)
            for on_device in places
            if not (on_device and contender in HOST_ONLY_PEERS)
        ]
        return [*on_gpu, Entrant(OURS, "cpu")] if self.suits_cpu else on_gpu

    def emulated(self) -> "Job":
        return self._replace(scale=self.emulated_rows / EVERY_WORKLOAD[self.workload].train_rows)


MAIN_JOBS = (
    Job("boost", 0.5, scale=5),
    Job("automatic", is_device_first=False, peers=("CatBoost",), emulated_rows=40),
    Job("tall", 0.01, scale=5),
    Job("1,000 rounds", 0.35),
    Job("1M rows", 0.2, is_device_first=False, peers=("XGBoost", "CatBoost", "bonsai")),
    Job("forest", 0.2, peers=()),
    Job("wide", 0.015, emulated_rows=40),
    Job("255 leaves", 0.4),
    Job("early stopping", 0.7),
    Job("stopping by AUC", 0.7),
    Job("SHAP of 1M rows", 2, suits_cpu=False),
    Job("2,000 columns", 1.5, suits_cpu=False, emulated_rows=60),
)
OTHER_JOBS = (
    Job("7 classes"),
    Job("one-hot", fits_device=False),
    Job("deep"),
    Job("mixed", fits_device=False),
)
JOBS = {job.workload: job for job in (*MAIN_JOBS, *OTHER_JOBS)}
