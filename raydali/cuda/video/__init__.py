"""Turns decoded video into pixels on the GPU."""
