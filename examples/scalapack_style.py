"""Solve a positive definite system through ScaLAPACK's interface, on local NumPy arrays.

mpiexec -n 4 python examples/scalapack_style.py
"""

import numpy as np
from mpi4py import MPI

from commla import scalapack

n, nb = 600, 64

ictxt = scalapack.blacs_gridinit("R", *MPI.Compute_dims(MPI.COMM_WORLD.size, 2))
nprow, npcol, myrow, mycol = scalapack.blacs_gridinfo(ictxt)
rows, cols = scalapack.numroc(n, nb, myrow, 0, nprow), scalapack.numroc(n, nb, mycol, 0, npcol)
desc = scalapack.descinit(n, n, nb, nb, 0, 0, ictxt, max(1, rows))

rng = np.random.default_rng(MPI.COMM_WORLD.rank)
g, a, b = (np.asfortranarray(rng.standard_normal((rows, cols))) for _ in range(3))

# A = G G^T + n I, in the lower triangle
scalapack.pdlaset("L", n, n, 0.0, n, a, 1, 1, desc)
scalapack.pdsyrk("L", "N", n, n, 1.0, g, 1, 1, desc, 1.0, a, 1, 1, desc)

factor, x = a.copy("F"), b.copy("F")
info = scalapack.pdposv("L", n, n, factor, 1, 1, desc, x, 1, 1, desc)

# B = A X - B
scalapack.pdsymm("L", "L", n, n, 1.0, a, 1, 1, desc, x, 1, 1, desc, -1.0, b, 1, 1, desc)
residual = scalapack.pdlange("M", n, n, b, 1, 1, desc)
if (myrow, mycol) == (0, 0):
    print(f"info {info}, largest residual {residual:.1e}")
scalapack.blacs_gridexit(ictxt)
