"""`CupyDevice`'s own decisions, and each of its waits."""

from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import cupy
import numpy as np
import pytest

from gputree.backends.cuda import device as seam
from gputree.backends.cuda import opening
from gputree.backends.cuda.device import GpuMemoryError
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program

NUMBERS = np.arange(120.0).reshape(4, 5, 6)


@pytest.fixture
def device():
    with closing(opening.open_device()) as opened:
        yield opened


def pinned(array):
    copy = np.frombuffer(cupy.cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size)
    copy[:] = array.ravel()
    return copy


def being_written():
    """An array, and another stream on which its numbers are still to arrive."""
    array, stream = cupy.empty(NUMBERS.shape), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.memcpyAsync(
        array.data.ptr, NUMBERS.ctypes.data, NUMBERS.nbytes, cupy.cuda.runtime.memcpyHostToDevice, stream.ptr
    )
    return array, stream


def by_dlpack():
    """As in PyTorch, only DLPack knows the stream."""
    array, stream = being_written()

    def export(**options):
        with stream:
            return array.__dlpack__(**options)

    interface = array.__cuda_array_interface__ | {"stream": None}
    return SimpleNamespace(__cuda_array_interface__=interface, __dlpack__=export)


def by_named_stream():
    array, stream = being_written()
    interface = array.__cuda_array_interface__ | {"stream": stream.ptr}
    return SimpleNamespace(__cuda_array_interface__=interface, kept=(array, stream))


@pytest.mark.parametrize("make", [by_dlpack, by_named_stream])
def test_an_array_is_read_after_its_writer(device, make):
    assert device.download(device.adopt(make()).span).tobytes() == NUMBERS.tobytes()
    np.testing.assert_array_equal(device.download_foreign(make()), NUMBERS)


def test_a_download_into_pinned_memory_has_arrived(device):
    out = device.download(device.upload(NUMBERS.ravel()), pinned(np.zeros_like(NUMBERS)))
    np.testing.assert_array_equal(out, NUMBERS.ravel())


def test_an_array_for_the_user_is_complete_for_every_stream(device):
    array = device.upload_foreign(NUMBERS)
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(array.get(), NUMBERS)


def test_a_lasting_copy_is_complete_for_every_stream(device):
    [copy] = device.upload_lasting({"numbers": NUMBERS}).values()
    with cupy.cuda.Stream(non_blocking=True), closing(opening.open_device()) as other:
        np.testing.assert_array_equal(other.download(copy), NUMBERS)


def test_a_record_goes_to_cupy_without_fields_for_numpy_to_describe(device, monkeypatch):
    monkeypatch.setattr(device, "launch", launch := mock.Mock())
    fields = {"keys": None, "features": None, "n_columns": 1, "column_length": 4, "n_earlier": 0}
    Launcher(device, table_program(), **fields).per_block("sort_tiles", 1)
    [record] = launch.call_args.args[-1]
    assert (record.value.shape, record.value.dtype) == ((1,), np.dtype("V32"))


def test_new_stagings_wait_for_the_uploads_from_the_last(device):
    array = device.empty((64,), np.uint8)
    [staging] = device.stagings(1, 64)
    staging.bytes[:] = 1
    device.send(staging, array)
    device.stagings(1, 64)[0].bytes[:] = 2
    assert set(device.download(array)) == {1}


def test_the_source_of_an_upload_is_dropped_only_when_it_has_been_read(device, monkeypatch):
    monkeypatch.setattr(seam, "MAX_HELD_UPLOADS", 1)
    arrays = [
        device.upload(pinned(np.full(8, number))) for number in range(4)
    ]  # the pool reuses a dropped one
    assert [device.download(array)[0] for array in arrays] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array,
        lambda array: array.T,
        lambda array: array[:, :, :-1],
        lambda array: array[::-1, 1::2, ::-2].transpose(1, 0, 2),
        lambda array: array[:1, :, 3],
        lambda array: array[:, 2, 1],
        lambda array: array[:0],
        lambda array: array[1, 1, 1, ...],
    ],
)
def test_any_view_comes_down_without_device_memory(device, machine, monkeypatch, view):
    monkeypatch.setattr(seam, "DOWNLOAD_PIECE_BYTES", 500)
    array = cupy.asarray(NUMBERS)
    monkeypatch.setattr(machine, "memory_bytes", 0)
    np.testing.assert_array_equal(device.download_foreign(view(array)), view(NUMBERS), strict=True)


def test_the_card_that_holds_an_array_is_current_only_while_it_is_open(machine):
    with cupy.cuda.Device(1):
        array = cupy.asarray(NUMBERS)
    with closing(opening.open_device(array)) as device:
        assert (device.name, machine.card, device.holds(array)) == ("card 1", 1, True)
    with closing(opening.open_device()) as device:
        assert (device.name, machine.card, device.holds(array)) == ("card 0", 0, False)


@pytest.mark.parametrize("allocator", [cupy.cuda.MemoryPool().malloc, None], ids=["pool", "no pool"])
def test_only_a_shortage_is_taken_for_one(device, machine, monkeypatch, allocator):
    with cupy.cuda.using_allocator(allocator):
        with pytest.raises(GpuMemoryError):
            device.empty((machine.memory_bytes + 1,), np.uint8)
        monkeypatch.setattr(machine, "refused_calls", ["cudaMalloc"])
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            device.empty((1,), np.uint8)


def test_a_pools_limit_bounds_the_free_memory(device):
    cupy.cuda.get_allocator().__self__.set_limit(1 << 20)
    array = device.empty((1 << 10,), np.uint8)
    assert device.free_bytes() == (1 << 20) - array.nbytes


def test_an_unusable_card_and_an_old_cupy_are_named(machine, monkeypatch):
    assert opening.why_unusable() is None
    monkeypatch.setattr(machine, "refused_calls", ["cudaMemGetInfo"])
    assert "refused by the mock" in opening.why_unusable()
    monkeypatch.setattr(cupy, "__version__", "14.0.1")
    assert "14.0.1" in opening.why_unusable()
