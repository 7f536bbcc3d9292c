"""The calls of CUDA's runtime and driver that CuPy makes for us, under their own names.

CuPy takes their addresses from capsules in `cuda.bindings` when it is imported. `install` redirects those.
"""

import ctypes
import struct
import traceback
from ctypes import c_char_p, c_int, c_uint
from ctypes import c_size_t as word
from functools import partial
from types import SimpleNamespace

from cuda.bindings import cydriver, cyruntime, runtime

from gputree.backends.cuda.replay import queue_each
from tests.with_cupy.machine import MACHINE, N_CARDS, Refusal, Stream
from tests.with_cupy.modules import COMPUTE_CAPABILITY, MAX_SHARED_BYTES, Function, Module

CUDA_VERSION = 13000
NOT_READY, LAUNCH_FAILURE = 600, 719
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
HOST_MEMORY, DEVICE_MEMORY = 1, 2
CAPABILITY_ATTRIBUTES = 75, 76
MAX_THREADS, STATIC_BYTES, MAX_DYNAMIC_BYTES = 0, 1, 8  # of a function
ERROR_TEXT = ctypes.create_string_buffer(b"refused by the mock")

_callbacks = {}


def install():
    set_pointer = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for name, capsule in (cydriver.__pyx_capi__ | cyruntime.__pyx_capi__).items():
        if name not in _callbacks:
            api(name)(_missing)
        set_pointer(capsule, ctypes.cast(_callbacks[name], ctypes.c_void_p))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callbacks))  # CuPy's destructors call them at exit


def api(*names):
    """The function's annotations are its C types. A fault is noted, since C cannot pass it on."""

    def register(function):
        for name in names:
            prototype = ctypes.CFUNCTYPE(word, *function.__annotations__.values())
            _callbacks[name] = prototype(partial(_status_of, name, function))
        return function

    return register


def _status_of(name, function, *arguments):
    MACHINE.calls[name] += 1
    try:
        if name in MACHINE.refused_calls:
            raise Refusal(MACHINE.refusal)
        return function(*arguments) or 0
    except Refusal as refusal:
        return refusal.args[0]
    except Exception:
        MACHINE.faults.append(f"{name}: {traceback.format_exc()}")
        return LAUNCH_FAILURE


def _missing():
    raise NotImplementedError("the mock lacks this call")


def _write(address, value, c_type=word):
    c_type.from_address(address).value = value


def _create(out, thing):
    _write(out, MACHINE.handle_for(thing))


@api("cudaGetErrorName", "cudaGetErrorString")
def runtime_error_text(status: c_int):
    return ctypes.addressof(ERROR_TEXT)


@api("cuGetErrorName", "cuGetErrorString")
def driver_error_text(status: c_int, out: word):
    _write(out, ctypes.addressof(ERROR_TEXT))


@api("cudaGetLastError", "cuModuleUnload", "cudaEventDestroy", "cudaStreamDestroy")
@api("cudaGraphDestroy", "cudaGraphExecDestroy")
def do_nothing():
    """Work that is queued outlives its stream, event or graph."""


@api("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def get_version(out: word):
    _write(out, CUDA_VERSION, c_int)


@api("cudaGetDeviceCount")
def count_cards(out: word):
    _write(out, N_CARDS, c_int)


@api("cudaGetDevice")
def get_card(out: word):
    _write(out, MACHINE.card, c_int)


@api("cudaSetDevice")
def set_card(card: c_int):
    MACHINE.choose(card)


@api("cudaDeviceGetAttribute")
def get_card_attribute(out: word, attribute: c_int, card: c_int):
    _write(out, dict(zip(CAPABILITY_ATTRIBUTES, COMPUTE_CAPABILITY, strict=True)).get(attribute, 0), c_int)


@api("cudaGetDeviceProperties")
def get_properties(out: word, card: c_int):
    ctypes.memset(out, 0, 1000)  # all but the end of the struct's reserved bytes
    properties = runtime.cudaDeviceProp(_ptr=out)
    properties.name = f"card {card}".encode().ljust(256, b"\0")
    properties.multiProcessorCount = 2
    properties.sharedMemPerBlockOptin = MAX_SHARED_BYTES


@api("cudaMemGetInfo")
def get_memory(free: word, total: word):
    _write(free, MACHINE.memory_bytes - MACHINE.used_bytes())
    _write(total, MACHINE.memory_bytes)


@api("cudaMalloc")
def allocate(out: word, n_bytes: word):
    _write(out, MACHINE.allocate(n_bytes, is_pinned=False))


@api("cudaHostAlloc")
def pin(out: word, n_bytes: word):
    _write(out, MACHINE.allocate(n_bytes, is_pinned=True))


@api("cudaFree", "cudaFreeHost")
def free(address: word):
    MACHINE.free(address)


@api("cudaPointerGetAttributes")
def describe_pointer(out: word, address: word):
    fields = 0, -2, 0, 0
    if block := MACHINE.block_of(address):
        fields = (
            HOST_MEMORY if block.is_pinned else DEVICE_MEMORY,
            block.card,
            address,
            address * block.is_pinned,
        )
    ctypes.memmove(out, packed := struct.pack("iiQQ", *fields), len(packed))


@api("cudaMemsetAsync")
def fill(address: word, byte: c_int, n_bytes: word, stream: word):
    card = MACHINE.card

    def set_bytes():
        MACHINE.block_on(card, address, n_bytes)
        ctypes.memset(address, byte, n_bytes)

    MACHINE.queue(MACHINE.stream(stream), set_bytes)


@api("cudaMemcpyAsync")
def copy(destination: word, source: word, n_bytes: word, kind: c_int, stream: word):
    if kind in (TO_DEVICE, WITHIN_DEVICE):
        MACHINE.block_on(MACHINE.card, destination, n_bytes)
    if kind in (TO_HOST, WITHIN_DEVICE):
        MACHINE.block_on(MACHINE.card, source, n_bytes)
    MACHINE.copy(destination, source, n_bytes, MACHINE.stream(stream))


@api("cudaStreamCreateWithPriority", "cudaStreamCreateWithFlags")
def create_stream(out: word, flags: c_uint):
    _create(out, Stream(MACHINE.card, is_blocking=not flags))


@api("cudaStreamSynchronize")
def await_stream(stream: word):
    MACHINE.wait_for(MACHINE.stream(stream))


@api("cudaEventCreateWithFlags")
def create_event(out: word):
    _create(out, SimpleNamespace(card=MACHINE.card, mark=None))


@api("cudaEventRecord")
def record_event(handle: word, stream: word):
    event = MACHINE.objects[handle]
    if event.card != MACHINE.stream(stream).card:
        raise Refusal(Refusal.INVALID_HANDLE)
    event.mark = MACHINE.queue(MACHINE.stream(stream))


@api("cudaEventQuery")
def query_event(event: word):
    return 0 if MACHINE.objects[event].mark.is_reached() else NOT_READY


@api("cudaEventSynchronize")
def await_event(event: word):
    MACHINE.objects[event].mark.reach()


@api("cudaStreamWaitEvent")
def follow_event(stream: word, event: word):
    MACHINE.queue(MACHINE.stream(stream), MACHINE.objects[event].mark.reach)


@api("cudaStreamIsCapturing")
def is_capturing(stream: word, out: word):
    _write(out, MACHINE.stream(stream).captured is not None, c_int)


@api("cudaStreamBeginCapture")
def begin_capture(handle: word):
    stream = MACHINE.stream(handle)
    assert not stream.is_blocking, "another thread's use of the legacy stream would spoil this capture"
    stream.captured = []


@api("cudaStreamEndCapture")
def end_capture(handle: word, out: word):
    stream = MACHINE.stream(handle)
    steps, stream.captured = stream.captured, None
    MACHINE.check_capture(steps)
    _create(out, steps)


@api("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate_graph(out: word, graph: word):
    _create(out, partial(queue_each, MACHINE.objects[graph]))


@api("cudaGraphLaunch")
def launch_graph(graph: word, stream: word):
    MACHINE.queue(MACHINE.stream(stream), MACHINE.objects[graph])


@api("cuModuleLoadData")
def load_module(out: word, image: word):
    MACHINE.require_no_capture("a module is loaded")
    _create(out, Module(image))


@api("cuModuleGetFunction")
def get_function(out: word, module: word, name: c_char_p):
    _create(out, Function(MACHINE.objects[module], name.decode()))


@api("cuFuncGetAttribute")
def get_function_attribute(out: word, attribute: c_int, handle: word):
    function = MACHINE.objects[handle]
    values = {
        MAX_THREADS: function.max_threads,
        STATIC_BYTES: function.static_bytes,
        MAX_DYNAMIC_BYTES: function.max_dynamic_bytes,
    }
    _write(out, values[attribute], c_int)


@api("cuFuncSetAttribute")
def set_function_attribute(handle: word, attribute: c_int, value: c_int):
    function = MACHINE.objects[handle]
    if attribute != MAX_DYNAMIC_BYTES or function.static_bytes + value > MAX_SHARED_BYTES:
        raise Refusal(Refusal.INVALID_VALUE)
    function.max_dynamic_bytes = value


@api("cuLaunchKernel")
def launch_kernel(
    function: word,
    blocks: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    threads: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    shared_bytes: c_uint,
    stream: word,
    parameters: word,
):
    assert blocks_y == blocks_z == threads_y == threads_z == 1
    MACHINE.objects[function].launch(blocks, threads, shared_bytes, MACHINE.stream(stream), parameters)
