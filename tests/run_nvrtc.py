"""Compiles standard input with the given options, and writes the cubin and the PTX as a pickle.

It is a process of its own, because NVRTC keeps some options for all later compilations.
"""

import pickle
import sys

from cuda.bindings import nvrtc

_, program = nvrtc.nvrtcCreateProgram(sys.stdin.buffer.read(), b"gputree.cu", 0, [], [])
options = [option.encode() for option in sys.argv[1:]]
(status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)


def output(name):
    contents = bytearray(getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{name}")(program, contents)
    return contents


if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
    sys.exit(output("ProgramLog").decode())
pickle.dump((output("CUBIN"), output("PTX")), sys.stdout.buffer)
