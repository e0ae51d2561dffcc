"""The GPU targets: commla beside CuPy, cuSOLVER and SciPy."""
