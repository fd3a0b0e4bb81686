"""Operators on tensors of any type and rank."""
