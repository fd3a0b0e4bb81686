"""CPU kernels that make each pixel from its neighbours."""
