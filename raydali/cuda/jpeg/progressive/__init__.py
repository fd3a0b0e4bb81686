"""The decoder for progressive JPEG. It finds the coefficients, and the baseline decoder does the rest."""
