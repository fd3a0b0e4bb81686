"""Datasets of one file a sample: class folders, file lists and their labels."""
