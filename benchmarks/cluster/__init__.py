"""commla beside ScaLAPACK on many ranks, in virtual time."""
