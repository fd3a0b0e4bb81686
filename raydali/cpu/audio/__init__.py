"""Decodes sound, and computes its features in the order of operations that the GPU follows too."""
