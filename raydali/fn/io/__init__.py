"""Operators that read what other operators name."""
