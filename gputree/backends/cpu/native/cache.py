"""Keep compiled kernels on disk.

Numba's own cache has an index, which processes that save at once can mix up, and it misses a change to a
callee in another file. Here each entry is one file, named after all that it depends on.
"""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from gputree.backends.cpu.digest import source_digest
from gputree.core.progress import announce_compilation

_NOTICE = "gputree is compiling its CPU kernels; later runs reuse them."
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_for(function: Callable[..., Any]) -> Any:
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    try:
        return _Cache(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return _NoCache()


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            stored = self._path(signature, target_context.codegen()).read_bytes()
        except OSError:
            stored = b""
        checksum, entry = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(entry).digest() == checksum:
            return self._impl.rebuild(target_context, pickle.loads(entry))
        announce_compilation(_NOTICE)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        path, entry = self._path(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
        unfinished = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        with suppress(OSError):  # a full disk costs the next process its time, and this one nothing
            self._impl.locator.ensure_cache_path()
            try:
                unfinished.write_bytes(hashlib.sha256(entry).digest() + entry)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
            self._delete_outdated(path.parent)

    def _path(self, signature: Any, codegen: Any) -> Path:
        form = hashlib.sha256(repr((signature, codegen.magic_tuple(), numba.__version__)).encode())
        return Path(self.cache_path, f"{self._impl.filename_base}.{form.hexdigest()[:16]}.nbc")

    def _delete_outdated(self, folder: Path) -> None:
        """The entries of other versions of this module's source."""
        module = self._py_func.__module__
        for path in folder.glob(f"{module.rpartition('.')[2]}.*.nb[ci]"):
            if f"_{source_digest(module)}-" not in path.name:
                path.unlink(missing_ok=True)


class _NoCache(NullCache):
    def load_overload(self, signature: Any, target_context: Any) -> None:
        announce_compilation(_NOTICE)
