"""A JPEG decoder that does a whole batch in seven launches, with libjpeg-turbo's pixels.

- `build_tables` turns each image's Huffman tables into look-up tables.
- `survey` and `unstuff` copy each scan without its stuffed zeros and restart markers.
- `locate_blocks` finds where every 8 x 8 block starts. Each thread guesses the state in which its slice
  begins, and then takes over its neighbour's, until none changes.
- `sum_dc` adds up the DC differences.
- `decode_blocks` decodes and inverse-transforms only the blocks that the crop needs.
- `assemble_pixels` upsamples the chroma and converts the colours.

It leaves to the CPU a file with unusually many long codes, and a stream that stays unsynchronised for about
240 kB, which only synthetic images do.
"""
