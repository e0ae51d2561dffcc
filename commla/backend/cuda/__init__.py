"""The backend for NVIDIA GPUs. Nothing outside this package imports CuPy."""
