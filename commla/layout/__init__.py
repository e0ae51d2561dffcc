"""Where a matrix's entries lie: plain values that know nothing of MPI or devices."""
