"""CUDA kernels on bounding boxes."""
