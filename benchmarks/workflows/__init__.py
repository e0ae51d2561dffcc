"""Whole examples beside SciPy, their memory as ranks are added, and QR beside ScaLAPACK."""
