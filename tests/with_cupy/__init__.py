"""The real CuPy and NVRTC over a mock CUDA driver, whose kernels run on the emulator.

The driver is replaced for the whole process, so these tests need one of their own:
`pytest --confcutdir tests/with_cupy tests/with_cupy`, with CuPy 14.3 for CUDA 13.
"""
