"""Arithmetic on blocks in memory: NumPy and SciPy only."""
