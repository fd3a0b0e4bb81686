"""Kernels for NVIDIA GPUs: the twins of those in `raydali.cpu`, and decoders.

`device`, `routes` and the decoders' layouts load without CuPy.
"""
