"""Runs a graph on the positions of a step."""
