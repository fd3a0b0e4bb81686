"""Operators that make each pixel from its neighbours."""
