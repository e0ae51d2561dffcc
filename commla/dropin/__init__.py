"""A shared library that serves a compiled program's ScaLAPACK calls from commla."""
