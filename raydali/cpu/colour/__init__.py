"""CPU kernels that change the values of pixels."""
