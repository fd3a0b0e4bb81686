"""A PNG decoder that runs wholly on the GPU, and gives the same pixels as the CPU's."""
