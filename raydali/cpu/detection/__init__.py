"""CPU kernels on bounding boxes."""
