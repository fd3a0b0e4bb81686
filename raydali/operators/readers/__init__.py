"""The operators that bring a dataset into the graph."""
