"""What a job's ranks share and agree on. The only user of mpi4py."""
