"""Everything that reaches other ranks; the only user of mpi4py."""
