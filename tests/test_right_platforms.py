"""The CPU back end survives damaged caches, Ctrl-C and forks while it loads, and refuses early."""

import os
import textwrap
import tracemalloc

import numpy as np
import pytest
from llvmlite import binding, ir

from gputree import DecisionTreeClassifier
from gputree.backends.cpu.native.intrinsics import emit_pause
from tests.test_cpu_backend import PREDICT_ON_CPU, run_python


def predict_after(code, **environment):
    return run_python(textwrap.dedent(code) + textwrap.dedent(PREDICT_ON_CPU), **environment)


def test_a_damaged_cache_entry_is_compiled_again_and_those_of_older_sources_go(tmp_path):
    assert predict_after("", NUMBA_CACHE_DIR=str(tmp_path)).stderr.count("compiling") == 1
    entries = sorted(tmp_path.rglob("*.nb?"))
    outdated = entries[0].with_name(entries[0].name.partition(".")[0] + ".gone_0123456789ab-1.py311.nbi")
    outdated.touch()
    for entry, kept in zip(entries, [0, *[100] * len(entries)], strict=False):
        entry.write_bytes(entry.read_bytes()[:kept])
    again, cached = (predict_after("", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (again.stdout, again.stderr.count("compiling")) == ("[1]\n", 1)
    assert (cached.stdout, cached.stderr) == ("[1]\n", "")
    assert sorted(tmp_path.rglob("*.nb?")) == entries


def test_ctrl_c_while_numba_is_imported_harms_no_later_fit():
    code = """
        import signal, sys, gputree
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupter:
            def find_spec(self, name, *rest):
                if name == "numba.core.decorators":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupter())
        try:
            gputree.DecisionTreeClassifier(backend="cpu").fit([[0], [1]], [0, 1])
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert predict_after(code).stdout == "interrupted\n[1]\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_child_that_is_forked_while_another_thread_loads_kernels_can_load_them():
    code = """
        import os, signal, sys, threading, time
        from gputree.backends.cpu.native.jit import compiling
        is_loading = threading.Event()
        def load():
            with compiling():
                is_loading.set()
                time.sleep(0.3)
        threading.Thread(target=load).start()
        is_loading.wait()
        if os.fork():
            sys.exit(os.wait()[1] != 0)
        signal.alarm(60)
    """
    assert predict_after(code).stdout == "[1]\n"


@pytest.mark.parametrize(
    ("machine", "instruction"), [("AMD64", "pause"), ("arm64", "isb"), ("aarch64", "isb")]
)
def test_a_waiting_thread_pauses_on_every_common_processor(machine, instruction):
    module = ir.Module()
    builder = ir.IRBuilder(
        ir.Function(module, ir.FunctionType(ir.VoidType(), []), "wait").append_basic_block()
    )
    emit_pause(builder, machine)
    builder.ret_void()
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    assert instruction in str(parsed.get_function("wait"))


def test_a_table_that_cannot_fit_is_refused_before_its_targets_take_memory(monkeypatch):
    monkeypatch.setattr("gputree.backends.selection.free_host_bytes", lambda: 1e9)
    X, y = np.broadcast_to(np.float32(0), (50_000_000, 100)), np.broadcast_to(1, 50_000_000)
    model = DecisionTreeClassifier(backend="cpu")
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"at least 5\.00 GB"):
            model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
