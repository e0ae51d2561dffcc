"""Seeded random calls of every public operation, judged by NumPy and SciPy."""
