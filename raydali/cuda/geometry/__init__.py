"""CUDA kernels that move or cover pixels."""
