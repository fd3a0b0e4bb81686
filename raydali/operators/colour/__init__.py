"""Operators that change the values of pixels."""
