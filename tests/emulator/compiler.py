"""Builds a kernel source with g++, once."""

import ctypes
import fcntl
import hashlib
import re
import subprocess
from functools import cache
from pathlib import Path

HEADER = Path(__file__).with_name("cuda_emulator.h")
BUILD_FOLDER = Path(__file__).parents[2] / "build" / "emulator"
# A shadow stack would refuse a jump to another fibre's stack.
FLAGS = (
    "-std=c++17 -O1 -shared -fPIC -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-exceptions "
    "-fcf-protection=none -fno-gnu-unique"
)


@cache
def library_of(source, only_kernel=None):
    kernels = [only_kernel] if only_kernel else re.findall(r"^(?:PAIRED_)?KERNEL\(\w+\) (\w+)", source, re.M)
    text = "\n".join([HEADER.read_text(), source, *(f"EXPORT_KERNEL({name})" for name in kernels)])
    path = BUILD_FOLDER / f"{hashlib.sha256((FLAGS + text).encode()).hexdigest()[:20]}.so"
    BUILD_FOLDER.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be building the same
        if not path.exists():
            draft = path.with_suffix(".tmp")
            command = ["g++", *FLAGS.split(), "-x", "c++", "-", "-o", str(draft)]
            build = subprocess.run(command, input=text, text=True, capture_output=True)
            assert build.returncode == 0, build.stderr
            draft.replace(path)
    # PyDLL keeps the GIL, which guards the emulator's global state.
    return ctypes.PyDLL(str(path))
