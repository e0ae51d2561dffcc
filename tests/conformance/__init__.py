"""The drop-in under netlib's own testers, and commla beside a real ScaLAPACK."""
