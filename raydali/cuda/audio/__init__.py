"""The twins of `raydali.cpu.audio`."""
