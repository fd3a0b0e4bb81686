"""`fn.reductions`."""
