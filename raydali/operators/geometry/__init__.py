"""Operators that move or cover pixels, and the matrices that describe the moves."""
