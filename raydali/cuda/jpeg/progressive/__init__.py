"""The decoder for progressive JPEG. It finds the coefficients, and the baseline decoder does the rest.

- `locate_scan_blocks` gives each scan a warp, which finds where each block starts. Refinement scans trail
  those that they refine.
- `gather_blocks` gives each block of the crop a thread, which gathers its coefficients from all scans and
  transforms them.
"""
