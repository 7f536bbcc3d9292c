"""Open the GPU, or say why there is none. The tests put an emulator in its place."""

from gputree.backends.cuda.device import Device


def open_device() -> Device:
    if reason := why_unusable():
        raise RuntimeError(f"The CUDA back end is not usable: {reason}")
    from gputree.backends.cuda.cupy_device import CupyDevice

    return CupyDevice()


def why_unusable() -> str | None:
    try:
        from gputree.backends.cuda.cupy_device import why_no_gpu
    except ImportError as error:
        if error.name == "cupy":
            return "CuPy is not installed. Add gputree's extra 'cuda13', or 'cuda12' for a driver before 580."
        return f"CuPy cannot be loaded: {error}"
    return why_no_gpu()
