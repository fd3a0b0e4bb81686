"""Decodes video on the cores."""
