"""Gives the outputs of each source names and types, as the fields of a dataset."""
