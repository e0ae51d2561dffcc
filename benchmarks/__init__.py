"""Times commla beside ScaLAPACK, SciPy and the hardware's limit: `python -m benchmarks`."""
