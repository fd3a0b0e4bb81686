"""`fn.transforms`."""
