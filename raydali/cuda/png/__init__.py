"""A PNG decoder that runs wholly on the GPU, and gives the same pixels as the CPU's.

- `join` and `inflate` decode the Huffman symbols by self-synchronising slices, a thread block an image.
- `resolve` carries out the copies in parallel, and checks the checksum.
- `unfilter` undoes the filters as a wavefront, as far as the crop.
- `convert` makes the crop's pixels or class ids.
"""
