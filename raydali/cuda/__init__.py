"""Kernels for NVIDIA GPUs, each the twin of one in `raydali.cpu`. Only `device` loads without CuPy."""
