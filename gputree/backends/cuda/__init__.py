"""Launchers for the CUDA kernels."""
