"""Operators that run the user's own Python."""

__all__: list[str] = []
