"""Which sample, and which random numbers, belong to each position of an epoch.

All of it is a stored format: a saved state must resume the same order in every later release.
"""
