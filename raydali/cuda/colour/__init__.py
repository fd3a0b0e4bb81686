"""CUDA kernels that change the values of pixels."""
