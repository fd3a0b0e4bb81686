"""Datasets as they are stored. Each format is a length, and a way to read the samples at some indices."""
