"""What NVRTC has compiled. The binary tells what a kernel takes, and the emulator runs its source."""

import ctypes
import re
import struct
from functools import cache, partial

import numpy as np

from gputree.backends.cuda.program import all_programs
from tests.emulator.device import Argument, EmulatedDevice, record_argument, run_kernel
from tests.with_cupy.machine import MACHINE, Refusal

# Those of a T4, the smallest card that is supported.
COMPUTE_CAPABILITY = 7, 5
MAX_SHARED_BYTES, UNASKED_SHARED_BYTES = 64 << 10, 48 << 10
# In a kernel's `.nv.info` section.
SIZED_ATTRIBUTE, PARAMETER_ATTRIBUTE, MAX_THREADS_ATTRIBUTE = 4, 0x17, 0x05

_sources = []


def labelled(source):
    """With one more kernel, by whose name the binary leads back to it."""
    _sources.append(source)
    return f'{source}\nextern "C" __global__ void source_{len(_sources) - 1}() {{}}\n'


class Module:
    def __init__(self, image):
        self.card = MACHINE.card
        self.sections = _sections(image)
        labels = re.findall(r"\.text\.source_(\d+)", " ".join(self.sections))
        assert labels, "CuPy's own kernels cannot run here"
        self.source = _sources[int(labels[0])]


class Function:
    def __init__(self, module, name):
        self._module, self._name = module, name
        self._parameter_bytes = {}
        self.max_threads = 1024
        for kind, value in _attributes(module.sections[f".nv.info.{name}"][0]):
            if kind == PARAMETER_ATTRIBUTE:
                position, flags = struct.unpack_from("4xH2xI", value)
                self._parameter_bytes[position] = flags >> 18
            elif kind == MAX_THREADS_ATTRIBUTE:
                [self.max_threads] = struct.unpack_from("I", value)
        _, self.static_bytes = module.sections.get(f".nv.shared.{name}", (0, 0))
        self.max_dynamic_bytes = UNASKED_SHARED_BYTES - self.static_bytes

    def launch(self, blocks, threads, shared_bytes, stream, parameters):
        """`parameters` points to the addresses of their values, which are copied at once."""
        if not self._module.card == stream.card == MACHINE.card:
            raise Refusal(Refusal.INVALID_HANDLE)
        if threads > self.max_threads or shared_bytes > self.max_dynamic_bytes:
            raise Refusal(Refusal.INVALID_VALUE)
        addresses = (ctypes.c_size_t * len(self._parameter_bytes)).from_address(parameters)
        values = [
            ctypes.string_at(address, self._parameter_bytes[index]) for index, address in enumerate(addresses)
        ]
        MACHINE.queue(stream, partial(self._run, blocks, threads, shared_bytes, values))

    def _run(self, blocks, threads, shared_bytes, values):
        program = _programs()[self._module.source]
        parameters = zip(program.kernels[self._name].parameters, values, strict=True)
        arguments = [self._argument(program, *pair) for pair in parameters]
        run_kernel(program.source, self._name, blocks, threads, shared_bytes, arguments)

    def _argument(self, program, parameter, value):
        dtype, bits = program.dtype(parameter.c_type), int.from_bytes(value, "little")
        assert len(value) == (8 if parameter.is_array else dtype.itemsize)
        if parameter.is_array:
            return Argument(*self._span(bits), True, ord(dtype.kind), dtype.itemsize)
        if not dtype.names:
            return Argument(bits, 0, 0, False, ord(dtype.kind), dtype.itemsize)
        fields = zip(program.records[parameter.c_type], np.frombuffer(value, dtype).item(), strict=True)
        widened = tuple(self._span(content) if field.is_array else content for field, content in fields)
        return record_argument(
            np.array([widened], program.dtype(parameter.c_type, EmulatedDevice.pointer_type))
        )

    def _span(self, address):
        if not address:
            return 0, 0, 0
        block = MACHINE.block_on(self._module.card, address)
        return address, block.start, block.end


@cache
def _programs():
    return {program.source: program for program in all_programs().values()}


def _sections(image):
    """Of an ELF file in memory: the content of those that describe a kernel, and the size of each."""
    table, header_bytes, n_sections, names_index = struct.unpack("40xQ10xHHH", ctypes.string_at(image, 64))
    headers = [
        struct.unpack("I20xQQ", ctypes.string_at(image + table + index * header_bytes, 40))
        for index in range(n_sections)
    ]
    names, sections = image + headers[names_index][1], {}
    for name_offset, offset, n_bytes in headers:
        name = ctypes.string_at(names + name_offset).decode()
        content = ctypes.string_at(image + offset, n_bytes) if name.startswith(".nv.info.") else None
        sections[name] = content, n_bytes
    return sections


def _attributes(info):
    offset = 0
    while offset < len(info):
        form, kind, length = struct.unpack_from("BBH", info, offset)
        length *= form == SIZED_ATTRIBUTE
        yield kind, info[offset + 4 : offset + 4 + length]
        offset += 4 + length
