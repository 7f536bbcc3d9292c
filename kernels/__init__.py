"""CUDA C++ sources, installed as `gputree.kernels` and compiled at first use."""
