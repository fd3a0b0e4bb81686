"""The `raydali` command."""
