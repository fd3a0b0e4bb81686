"""Kernels for the CPU. A kernel that also runs on the GPU has a twin of the same name in `raydali.cuda`."""
