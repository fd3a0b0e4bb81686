"""The operators that read and decode video."""
