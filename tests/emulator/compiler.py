"""Builds a kernel source with g++, once."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

HEADER = Path(__file__).with_name("cuda_emulator.h")
BUILD_FOLDER = Path(__file__).parents[2] / "build" / "emulator"
# Fortified _longjmp and shadow stacks both refuse a jump to another fibre's stack.
FLAGS = (
    "-std=c++17 -O2 -shared -fPIC -ffp-contract=off -fwrapv -fno-strict-aliasing -U_FORTIFY_SOURCE "
    "-fcf-protection=none -fno-gnu-unique -Wall -Wno-unknown-pragmas"
)


@cache
def library_of(source):
    exports = "".join(
        f"EXPORT_KERNEL({name})\n" for name in re.findall(r"^(?:PAIRED_)?KERNEL\(\w+\) (\w+)", source, re.M)
    )
    text = f"{HEADER.read_text()}\n{source}\n{exports}"
    path = BUILD_FOLDER / f"{hashlib.sha256((FLAGS + text).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        BUILD_FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        command = ["g++", *FLAGS.split(), "-x", "c++", "-", "-o", str(draft)]
        build = subprocess.run(command, input=text, text=True, capture_output=True)
        assert build.returncode == 0, build.stderr
        draft.replace(path)
    # PyDLL keeps the GIL, which guards the emulator's global state.
    return ctypes.PyDLL(str(path))
