"""Finds the packets of clips in video files."""
