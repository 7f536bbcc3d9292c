"""The emulator must catch the faults that it is there to catch."""

import numpy as np
import pytest

from gputree import DecisionTreeClassifier
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import all_programs, table_program
from tests.emulator import EmulatedDevice, KernelFault, to_device
from tests.support import emulated_gpu, noisy_table

X, SIGNAL = noisy_table(3000, 5)


def fingerprint(backend):
    return DecisionTreeClassifier(max_depth=7, backend=backend).fit(X, SIGNAL > 0).fingerprint()


def planted(kernel, old, new):
    assert any(old in program.source for program in all_programs().values() if kernel in program.kernels)
    return emulated_gpu(fault=(kernel, old, new))


@pytest.fixture
def device():
    with emulated_gpu():
        return EmulatedDevice()


def test_the_kernels_as_shipped_pass():
    with emulated_gpu() as devices:
        assert fingerprint("cuda") == fingerprint("numpy")
    assert {"cut_columns", "count_rows", "search_nodes", "branch_out"} <= set(devices[0].launches)


@pytest.mark.parametrize(
    ("kernel", "barrier"),
    [
        ("search_nodes", "__syncthreads();  // the node's rows are counted"),
        ("search_nodes", "__syncwarp();  // every bin is marked"),
        ("count_rows", "__syncthreads();  // every row is counted"),
    ],
)
def test_a_removed_barrier_is_noticed(kernel, barrier):
    with planted(kernel, barrier, ""):
        try:
            outcome = fingerprint("cuda")
        except KernelFault as fault:
            outcome = fault
    assert outcome != fingerprint("numpy")


@pytest.mark.parametrize(
    ("kernel", "old", "new", "fault"),
    [
        ("cut_columns", "= lossless;", "= lossless + cuts.lossless[feature + 1];", "out of bounds"),
        ("bin_cells", "edge < BYTE_VALUES; edge", "edge <= BYTE_VALUES; edge", "out of bounds"),
        (
            "count_rows",
            "held(work.binned + first_column)",
            "held(work.binned + first_column / 4)",
            "misaligned",
        ),
        (
            "bin_cells",
            "  __syncthreads();\n  if (feature < 0) return;",
            "  if (feature < 0) return;\n  __syncthreads();",
            "do not meet",
        ),
    ],
    ids=["global overrun", "shared overrun", "misalignment", "divergent barrier"],
)
def test_a_bad_access_or_barrier_is_a_fault(kernel, old, new, fault):
    with planted(kernel, old, new), pytest.raises(KernelFault, match=f"{kernel}: .*{fault}"):
        fingerprint("cuda")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda device, good: [5, *good[1:]],
        lambda device, good: [np.int32(5), *good[1:]],
        lambda device, good: [np.float64(5), *good[1:]],
        lambda device, good: [*good[:3], np.zeros(9, np.int32), *good[4:]],
        lambda device, good: [*good[:3], device.zeros((9,), np.int64), *good[4:]],
        lambda device, good: [*good[:3], np.int32(0), *good[4:]],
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
    good += [device.empty((0,), np.uint32), np.uint64(0)]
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


def test_fresh_memory_is_poisoned_and_a_users_array_hidden_from_the_host(device):
    assert device.download(device.empty((4,), np.int64)).all()
    with pytest.raises(TypeError, match="cannot be read"):
        np.asarray(device.result((4,), np.int64)[0])


def test_a_record_is_checked_like_any_argument(device):
    fields = {"features": None, "n_columns": 1, "column_length": 4, "n_earlier": 0}
    launch = Launcher(device, table_program(), **fields)
    keys = device.upload(np.array([3, 1, 2, 0], np.uint64))
    launch.per_block("sort_tiles", 1, keys=keys)
    assert device.download(keys).tolist() == [0, 1, 2, 3]
    with pytest.raises(TypeError, match="Argument 'keys' of kernel sort_tiles"):
        launch.per_block("sort_tiles", 1, keys=device.empty((4,), np.int64))
    for too_short in (keys.rows(0, 3), None):
        with pytest.raises(KernelFault, match="out of bounds"):
            launch.per_block("sort_tiles", 1, keys=too_short)
    launch.stand(keys=keys)
    launch.per_block("sort_tiles", 1)
    device.close()
    with pytest.raises(KernelFault, match="has been freed"):
        launch.per_block("sort_tiles", 1)


def test_an_uploads_source_must_last_until_the_host_has_waited(device):
    source = np.arange(4)
    uploaded = device.upload(source)
    source[0] = 9
    with pytest.raises(KernelFault, match="changed or freed"):
        device.download(uploaded)
    [staging] = device.stagings(1, uploaded.nbytes)
    device.send(staging, uploaded)
    staging.bytes[0] += 1
    with pytest.raises(KernelFault, match="changed or freed"):
        device.await_staging(staging)


def test_every_kind_of_transfer_and_wait_is_counted(device):
    array = device.upload(np.arange(4))
    device.download(array)
    device.download(array)
    assert (device.n_waits, device.bytes_up, device.bytes_down) == (2, 32, 64)
    device.download_foreign(to_device(np.arange(5)))
    assert (device.n_waits, device.bytes_down) == (3, 104)
    [staging] = device.stagings(1, 32)
    device.send(staging, array)
    device.await_staging(staging)
    assert (device.n_waits, device.bytes_up, device.n_uploads, device.n_reads) == (4, 64, 2, 3)
    device.fill(array, 0)
    device.close()
    assert device.n_waits == 5


def test_the_launcher_refuses_wrong_arguments_before_any_device_sees_them(device):
    launch = Launcher(
        device, table_program(), n_rows=5, largest_key=0, capacity=8, missed_rows=None, attempt=0
    )
    launch.stand(sampled=device.empty((9,), np.int32))
    for wrong in (
        {"n_rows": 5.0},
        {"sampled": np.zeros(9, np.int32)},
        {"sampled": device.empty((9,), np.int64)},
    ):
        with pytest.raises(TypeError, match=f"Argument '{next(iter(wrong))}' of kernel list_sampled_rows"):
            launch.per_thread("list_sampled_rows", 5, **wrong)
    with pytest.raises(OverflowError):
        launch.per_thread("list_sampled_rows", 5, largest_key=-1)
    launch.per_thread("list_sampled_rows", 0)
    assert not device.launches


@pytest.mark.parametrize(
    "step",
    [
        lambda device, array: device.empty((1,), np.uint8),
        lambda device, array: device.download(array),
        lambda device, array: device.close(),
    ],
    ids=["allocation", "read", "wait"],
)
def test_the_host_takes_no_part_in_a_capture(device, step):
    array = device.zeros((4,), np.int64)
    with pytest.raises(KernelFault, match="while a graph is captured"):
        device._capture(lambda: step(device, array))


def test_a_graph_runs_only_when_launched_with_frozen_arguments_and_keeps_no_memory(device):
    captured, other = (device.upload(np.array([3, 1, 2], np.uint64)) for _ in range(2))
    fields = {"features": None, "n_columns": 1, "column_length": 3, "n_earlier": 0}
    launch = Launcher(device, table_program(), keys=captured, **fields)
    graph = device._capture(lambda: launch.per_block("sort_tiles", 1))
    launch.stand(keys=other)
    assert device.download(captured).tolist() == [3, 1, 2]
    graph()
    assert [device.download(keys).tolist() for keys in (captured, other)] == [[1, 2, 3], [3, 1, 2]]
    del captured
    with pytest.raises(KernelFault, match="has been freed"):
        graph()


@pytest.mark.usefixtures("device")
def test_min_and_max_pass_over_nan_and_order_the_zeros_as_on_a_card():
    source = """KERNEL(WARP_LANES) extremes(Out<double> pairs) {
      double first = pairs[2 * threadIdx.x], second = pairs[2 * threadIdx.x + 1];
      pairs[2 * threadIdx.x] = min(first, second), pairs[2 * threadIdx.x + 1] = max(first, second);
    }"""
    given = [np.nan, 1, 1, np.nan, 0.0, -0.0, -0.0, 0.0, 2, -3, -3, 2, np.nan, np.nan, 5, 5]
    expected = [1, 1, 1, 1, -0.0, 0.0, -0.0, 0.0, -3, 2, -3, 2, np.nan, np.nan, 5, 5]
    device = EmulatedDevice()
    pairs = device.upload(np.tile(given, 4))
    device.launch(source, "extremes", 1, 32, 0, [pairs])
    assert device.download(pairs).tobytes() == np.tile(expected, 4).tobytes()
