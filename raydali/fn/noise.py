"""`fn.noise`."""
