"""Records that Python and the kernels share, as C structs. A kernel takes one as a single pointer.

A class lists its fields by annotations. Kernels see an array as a pointer, so one compiled form serves
every length, and read-only arrays too.
"""

import operator
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias, get_args

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from gputree.core.types import BIN, KEY, LABEL, Array


class ArrayOf(NamedTuple):
    dtype: type


Bytes: TypeAlias = Annotated[Any, ArrayOf(BIN)]
Labels: TypeAlias = Annotated[Any, ArrayOf(LABEL)]
Int8s: TypeAlias = Annotated[Any, ArrayOf(np.int8)]
Int16s: TypeAlias = Annotated[Any, ArrayOf(np.int16)]
Int32s: TypeAlias = Annotated[Any, ArrayOf(np.int32)]
Ints: TypeAlias = Annotated[Any, ArrayOf(np.int64)]
Keys: TypeAlias = Annotated[Any, ArrayOf(KEY)]
UInt16s: TypeAlias = Annotated[Any, ArrayOf(np.uint16)]
Float32s: TypeAlias = Annotated[Any, ArrayOf(np.float32)]
Floats: TypeAlias = Annotated[Any, ArrayOf(np.float64)]
# Narrow in memory, and read as int64.
Int16: TypeAlias = Annotated[int, np.int16]
Int32: TypeAlias = Annotated[int, np.int32]
Key: TypeAlias = Annotated[Any, KEY]

LINE_BYTES = 64

_STRUCTS: dict[str, type["Struct"]] = {}


class Struct:
    """Only Python changes its fields, and only between calls.

    A field or an argument of a struct's type may also be an array of its `dtype`, which kernels index.
    """

    kinds: ClassVar[dict[str, Any]]  # each field's annotation
    dtype: ClassVar[np.dtype]
    is_constant: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.kinds = {name: kind for name, kind in cls.__annotations__.items() if name != "is_constant"}
        cls.dtype = np.dtype([(name, _stored_type(kind)) for name, kind in cls.kinds.items()], align=True)
        assert cls.__name__ not in _STRUCTS, "compiled code knows a struct by its name"
        _STRUCTS[cls.__name__] = cls

    def __init__(self, **fields: Any) -> None:
        """Fields that are left out are zero."""
        memory = np.zeros(1, self.dtype)
        self.__dict__.update(_memory=memory, address=memory.ctypes.data)
        self.update(**fields)

    @classmethod
    def scratch(cls, **fields: Any) -> Self:
        """An array that is given as a length is allocated, as zeros for one thread alone."""
        for name, length in fields.items():
            if is_pointer(kind := cls.kinds[name]) and isinstance(length, int | np.integer):
                fields[name] = aligned_zeros(int(length), _element_type(kind))
        return cls(**fields)

    def update(self, **fields: Any) -> None:
        for name, value in fields.items():
            self.__dict__["_memory"][name] = as_argument(value, self.kinds[name])
        self.__dict__.update(fields)  # which also keeps the arrays alive

    @classmethod
    def several(cls, structs: Iterable[Self]) -> Any:
        """Structs that nothing points to yet, moved side by side so that kernels can index them."""
        return Several(structs)

    def __getitem__(self, index: Any) -> Self:
        raise TypeError("Only a kernel can index a struct.")


class Several(list[Struct]):
    def __init__(self, structs: Iterable[Struct]) -> None:
        super().__init__(structs)
        memory = np.zeros(len(self), self[0].dtype if self else np.uint8)
        for index, struct in enumerate(self):
            own = memory[index : index + 1]
            own[:] = struct.__dict__["_memory"]
            struct.__dict__.update(_memory=own, address=own.ctypes.data)
        self.address = memory.ctypes.data


class Record(Struct):
    """A struct that kernels change. Python holds these as arrays."""

    is_constant = False

    @classmethod
    def empty(cls, length: int) -> Any:
        return np.empty(length, cls.dtype)

    @classmethod
    def zeros(cls, length: int) -> Any:
        return aligned_zeros(length, cls.dtype)


def aligned_zeros(length: int, dtype: Any) -> Array:
    """They begin on a cache line, and share none with another thread's."""
    n_bytes = length * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % LINE_BYTES :][:n_bytes].view(dtype)


def as_argument(value: Any, kind: Any) -> Any:
    """A number as it is, and otherwise the address."""
    if isinstance(value, Struct | Several):
        return value.__dict__["address"]
    return _address(value, kind) if isinstance(value, np.ndarray) else value


def _address(array: Array, kind: Any) -> int:
    dtype = _element_type(kind)
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        raise TypeError(f"A kernel needs a contiguous array of {np.dtype(dtype)}. This is a bug in gputree.")
    return array.ctypes.data


def _element_type(kind: Any) -> Any:
    return kind.dtype if _is_struct(kind) else get_args(kind)[1].dtype


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def is_pointer(kind: Any) -> bool:
    return _is_struct(kind) or isinstance(getattr(kind, "__metadata__", [None])[0], ArrayOf)


def _stored_type(kind: Any) -> Any:
    if is_pointer(kind):
        return np.uintp
    return {int: np.int64, bool: np.int64, float: np.float64}.get(kind) or get_args(kind)[1]


def numba_type(kind: Any) -> Any:
    """Of a value with this annotation."""
    if kind is None:
        return types.void
    if _is_struct(kind):
        return _StructType(kind.__name__)
    if is_pointer(kind):
        return types.CPointer(from_dtype(np.dtype(get_args(kind)[1].dtype)))
    return {np.float64: types.float64, KEY: types.uint64}.get(_stored_type(kind), types.int64)


class _StructType(types.Type):
    @property
    def struct(self) -> type[Struct]:
        return _STRUCTS[self.name]


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: _StructType) -> None:
        super().__init__(manager, struct_type, cgutils.voidptr_t)


def _field_type(struct: type[Struct], name: str) -> Any:
    return types.boolean if struct.kinds[name] is bool else numba_type(struct.kinds[name])


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:
        return _field_type(struct_type.struct, name) if name in struct_type.struct.kinds else None


def _locate(context: Any, builder: Any, struct: type[Struct], base: Any, name: str) -> tuple[Any, Any]:
    """A pointer to the field, and the type that it is stored as."""
    kind = struct.kinds[name]
    assert struct.dtype.fields
    dtype, offset = struct.dtype.fields[name][:2]
    stored = numba_type(kind) if is_pointer(kind) else from_dtype(dtype)
    place = builder.gep(base, [cgutils.intp_t(offset)])
    return builder.bitcast(place, context.get_value_type(stored).as_pointer()), stored


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, struct_type: _StructType, base: Any, name: str) -> Any:
    place, stored = _locate(context, builder, struct_type.struct, base, name)
    value = builder.load(place)
    if struct_type.struct.is_constant:  # so that a store through any pointer does not force another load
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return context.cast(builder, value, stored, _field_type(struct_type.struct, name))


@lower_setattr_generic(_StructType)
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    struct_type, value_type = signature.args
    assert not struct_type.struct.is_constant, f"a kernel writes to {struct_type}.{name}"
    place, stored = _locate(context, builder, struct_type.struct, arguments[0], name)
    builder.store(context.cast(builder, arguments[1], value_type, stored), place)


@type_callable(operator.getitem)
def _type_element(context: Any) -> Any:
    return lambda first, index: first if isinstance(first, _StructType) else None


@lower_builtin(operator.getitem, _StructType, types.Integer)
def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    struct_type, index_type = signature.args
    index = context.cast(builder, arguments[1], index_type, types.intp)
    return builder.gep(arguments[0], [builder.mul(index, cgutils.intp_t(struct_type.struct.dtype.itemsize))])


def read_only(array: Array) -> Array:
    """For a `kernel`: users' arrays may be, and each form would compile it again."""
    view = array.view()
    view.flags.writeable = False
    return view
