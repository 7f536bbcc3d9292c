"""The emulator must catch the faults that it is there to catch."""

import numpy as np
import pytest

from gputree import DecisionTreeClassifier
from gputree.backends.cuda.program import Launcher, table_program
from tests.emulator import EmulatedDevice, KernelFault
from tests.support import emulated_gpu, noisy_table

X, SIGNAL = noisy_table(3000, 5)


def fingerprint(backend):
    return DecisionTreeClassifier(max_depth=7, backend=backend).fit(X, SIGNAL > 0).fingerprint()


def replacing(old, new):
    return {"edit_source": lambda source: source.replace(old, new)}


@pytest.fixture
def device():
    with emulated_gpu():
        return EmulatedDevice()


def test_the_kernels_as_shipped_pass():
    with emulated_gpu() as devices:
        assert fingerprint("cuda") == fingerprint("numpy")
    assert {"bin_cells", "count_rows", "search_histograms", "search_rows", "move_rows"} <= set(
        devices[0].launches
    )


@pytest.mark.parametrize(
    "barrier", ["__syncthreads();  // every row is counted", "__syncwarp();  // every bin is marked"]
)
def test_a_removed_barrier_is_noticed(barrier):
    with emulated_gpu(**replacing(barrier, "")):
        try:
            outcome = fingerprint("cuda")
        except KernelFault as fault:
            outcome = fault
    assert outcome != fingerprint("numpy")


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("if (job < n_jobs) histograms", "if (job <= n_jobs) histograms", "clear_histograms: out of bounds"),
        ("edge < BYTE_VALUES; edge", "edge <= BYTE_VALUES; edge", "bin_cells: out of bounds"),
        (
            "(cells + first_column)",
            "(cells + first_column / 4)",
            "count_rows: misaligned",
        ),
        (
            "  __syncthreads();\n  if (index >= n_features) return;",
            "  if (index >= n_features) return;\n  __syncthreads();",
            "do not meet",
        ),
    ],
    ids=["global overrun", "shared overrun", "misalignment", "divergent barrier"],
)
def test_a_bad_access_or_barrier_is_a_fault(old, new, fault):
    with emulated_gpu(**replacing(old, new)), pytest.raises(KernelFault, match=fault):
        fingerprint("cuda")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda device, good: [5, *good[1:]],
        lambda device, good: [np.int32(5), *good[1:]],
        lambda device, good: [np.float64(5), *good[1:]],
        lambda device, good: [*good[:3], np.zeros(9, np.int32)],
        lambda device, good: [*good[:3], device.zeros((9,), np.int64)],
        lambda device, good: [*good[:3], np.int32(0)],
        lambda device, good: good[:3],
    ],
    ids=[
        "Python int",
        "narrow int",
        "float",
        "host array",
        "array of another type",
        "scalar for array",
        "too few",
    ],
)
def test_a_wrong_argument_is_a_fault(device, spoil):
    good = [np.int64(5), np.uint64(2**64 - 1), np.int64(8), device.zeros((9,), np.int32)]
    device.launch(table_program().source, "list_sampled_rows", 1, 256, 0, good)
    assert sorted(device.download(good[3])[:6]) == [0, 1, 2, 3, 4, 5]
    with pytest.raises(KernelFault, match=r"wrong (type|number) of argument"):
        device.launch(table_program().source, "list_sampled_rows", 1, 256, 0, spoil(device, good))


@pytest.mark.parametrize(
    ("blocks", "threads", "shared_bytes"), [(0, 256, 0), (2**31, 256, 0), (1, 2048, 0), (1, 256, 1 << 20)]
)
def test_an_impossible_launch_is_a_fault(device, blocks, threads, shared_bytes):
    with pytest.raises(KernelFault, match=r"impossible|too many"):
        device.launch(table_program().source, "list_sampled_rows", blocks, threads, shared_bytes, [])


def test_fresh_memory_is_poisoned_and_hidden_from_the_host(device):
    array = device.empty((4,), np.int64)
    assert device.download(array).all()
    with pytest.raises(TypeError, match="cannot be read"):
        np.asarray(array.memory)


def test_the_launcher_refuses_wrong_arguments_before_any_device_sees_them(device):
    launch = Launcher(
        device, table_program(), n_rows=5, largest_key=0, capacity=8, found=device.zeros((9,), np.int32)
    )
    for wrong in ({"n_rows": 5.0}, {"found": np.zeros(9, np.int32)}, {"found": device.zeros((9,), np.int64)}):
        with pytest.raises(TypeError, match=f"Argument '{next(iter(wrong))}' of kernel list_sampled_rows"):
            launch.per_thread("list_sampled_rows", 5, **wrong)
    with pytest.raises(OverflowError):
        launch.per_thread("list_sampled_rows", 5, largest_key=-1)
    launch.per_thread("list_sampled_rows", 0)
    assert not device.launches
