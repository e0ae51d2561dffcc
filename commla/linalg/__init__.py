"""The operations, with SciPy's names and keywords: each checks, agrees and calls an algorithm."""
