"""What tells one version of the compiled kernels from another. It needs no Numba."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    package = Path(__file__).parents[2]
    patterns = ("core/*.py", "backends/*.py", "backends/cpu/**/*.py", "model/*.py")
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
