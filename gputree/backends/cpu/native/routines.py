"""Routines: compiled functions of numbers, pointers and structs, for Python and other routines to call.

Each is compiled once, for the types that its annotations give, when it is first needed. A caller
holds only its symbol, and so does not compile it again.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from gputree.backends.cpu.digest import source_digest
from gputree.backends.cpu.native.cache import cache_for
from gputree.backends.cpu.native.jit import OPTIONS, RoutineCompiler, compiling
from gputree.backends.cpu.native.structs import as_argument, is_pointer, numba_type
from gputree.core.call_stack import with_room_for_frames

_PACKAGE = __name__.partition(".native.")[0]


class Routine:
    def __init__(self, function: Any) -> None:
        self._function, self.name = function, function.__name__
        self._symbol = f"{function.__module__}.{function.__qualname__}".replace(".", "_")
        *self._kinds, self._result_kind = function.__annotations__.values()
        self._signature = numba_type(self._result_kind)(*map(numba_type, self._kinds))
        self._compiled: Any = None
        self._c_function: Any = None
        self._slot = ctypes.c_void_p()
        self.is_rare = False
        source_digest(function.__module__)  # read now, since the files may change before the first call

    def __call__(self, *arguments: Any) -> Any:
        """Without the GIL."""
        if self._c_function is None:
            self._c_function = ctypes.CFUNCTYPE(*map(_c_type, [self._result_kind, *self._kinds]))(
                self.address
            )
        return self._c_function(*map(as_argument, arguments, self._kinds))

    @property
    def address(self) -> int:
        if self._compiled is None:
            for callee in _callees(self._function):  # cached code also needs their symbols
                if callee.is_rare:
                    callee._name_slot()
                else:
                    _ = callee.address
            with compiling():
                self._compile()
        return self._compiled.address

    @property
    def cache_folder(self) -> str | None:
        return self._cache.cache_path

    @cached_property
    def _cache(self) -> Any:
        return cache_for(self._function)

    @property
    def _numba_type_(self) -> Any:
        if self.is_rare:
            call = self._call_through_slot
            cpu_target.typing_context.refresh()
            return cpu_target.typing_context.resolve_value_type(call)
        return types.ExternalFunction(self._symbol, self._signature)

    def link(self) -> None:
        """A rare one's callers find its address in a slot."""
        self._slot.value = self.address

    def _name_slot(self) -> None:
        with compiling():
            binding.add_symbol(f"{self._symbol}_slot", ctypes.addressof(self._slot))

    @cached_property
    def _call_through_slot(self) -> Any:
        signature, name = self._signature, f"{self._symbol}_slot"

        def generate(context: Any, builder: Any, given: Any, arguments: Any) -> Any:
            result_type = (
                ir.VoidType()
                if signature.return_type == types.void
                else context.get_value_type(signature.return_type)
            )
            function_type = ir.FunctionType(result_type, map(context.get_value_type, signature.args))
            slot = builder.module.globals.get(name) or ir.GlobalVariable(
                builder.module, function_type.as_pointer(), name
            )
            operands = zip(
                cgutils.unpack_tuple(builder, arguments[0]), given.args[0], signature.args, strict=True
            )
            result = builder.call(
                builder.load(slot), [context.cast(builder, *operand) for operand in operands]
            )
            return None if signature.return_type == types.void else result

        @intrinsic
        def call(typing_context: Any, *given: Any) -> Any:
            return signature.return_type(types.StarArgTuple.from_types(given)), generate

        return call

    @with_room_for_frames
    def _compile(self) -> None:
        if self._compiled is not None:
            return
        compiled = CFunc(
            self._function, (self._signature.args, self._signature.return_type), {}, OPTIONS, RoutineCompiler
        )
        compiled._cache = self._cache
        compiled.compile()
        binding.add_symbol(self._symbol, compiled.address)
        self._compiled = compiled


def routine(function: Callable[..., Any]) -> Any:
    """A truth value goes in and out as an integer."""
    return Routine(function)


class RareRoutines:
    """Those that only some fits call. Their callers compile without them, which shortens the first wait."""

    def __init__(self) -> None:
        self.members = list[Any]()

    def routine(self, function: Callable[..., Any]) -> Any:
        self.members.append(member := routine(function))
        member.is_rare = True
        return member

    def link_if(self, are_needed: object) -> None:
        """Before anything can call them."""
        for member in self.members if are_needed else ():
            member.link()


def _callees(function: FunctionType) -> Iterator[Routine]:
    """Those that a function names, itself or through its inlined parts."""
    for name in function.__code__.co_names:
        named = function.__globals__.get(name)
        if isinstance(named, Routine):
            yield named
        elif isinstance(named, FunctionType) and named.__module__.startswith(_PACKAGE):
            yield from _callees(named)


def _c_type(kind: Any) -> Any:
    if kind is None:
        return None
    if is_pointer(kind):
        return ctypes.c_void_p
    return {types.float64: ctypes.c_double, types.uint64: ctypes.c_uint64}.get(
        numba_type(kind), ctypes.c_int64
    )
