"""CPU kernels that move or cover pixels."""
