"""The cost of ScaLAPACK's interface: from Python, and through the drop-in."""
