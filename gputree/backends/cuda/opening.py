"""Open the GPU, or say why there is none. The tests put an emulator in its place."""

from collections.abc import Hashable
from functools import cache
from importlib import import_module
from typing import Any

from gputree.backends.cuda.device import Device

NOT_INSTALLED = (
    "CuPy is not installed. Add the extra 'cuda13' of gputree-learn or, "
    "for a V100, a P100 or a driver before 580, 'cuda12'."
)


def open_device(near: Any = None, job: Hashable | None = None) -> Device:
    """The card that holds the device array `near`, or else the current one.

    An array's card opens even without a compiler, so that the array can be brought to the CPU.
    """
    if reason := why_unusable() if near is None else _why_no_card(near):
        raise RuntimeError(f"The CUDA back end is not usable: {reason}")
    from gputree.backends.cuda.cupy_device import CupyDevice

    return CupyDevice(near, job)


def why_unusable(near: Any = None) -> str | None:
    if reason := _why_no_card(near):
        return reason
    from gputree.backends.cuda.cupy_device import card_of, why_no_compiler

    return why_no_compiler(card_of(near))


def _why_no_card(near: Any) -> str | None:
    if reason := _why_no_cupy():
        return reason
    from gputree.backends.cuda.cupy_device import why_no_card

    return why_no_card(near)


@cache
def _why_no_cupy() -> str | None:
    """Asked once, since an import that has failed half-way fails differently the next time."""
    try:
        import_module("cupy")
    except ImportError as error:
        return NOT_INSTALLED if error.name == "cupy" else f"CuPy cannot be loaded: {error}"
    except OSError as error:  # it makes its cache folder on import
        return f"CuPy cannot be loaded: {error}. Set CUPY_CACHE_DIR to a folder that can be written."
    return None
