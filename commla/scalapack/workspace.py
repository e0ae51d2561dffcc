"""The workspace that ScaLAPACK's p?getri asks for.

commla uses none of it, but a program may size one buffer for calls that ScaLAPACK serves too.
"""

import math

from commla.scalapack.descriptors import Submatrix
from commla.scalapack.indices import numroc


def getri_workspace(A: Submatrix) -> dict[str, int]:
    """The least `lwork` and `liwork` on this rank."""
    (rows, cols, _), (row, col) = A.descriptor, A.place
    skipped, source = A.top % rows.block, A.dealings[0].source
    lwork = numroc(A.shape[0] + skipped, rows.block, row, source, rows.processes) * cols.block
    if rows.processes == cols.processes:
        return {"lwork": lwork, "liwork": cols.held(col, cols.extent) + cols.block}
    # The pivots, with a spare block for each grid row, are transposed onto the grid's columns.
    length = rows.extent + rows.block * rows.processes
    laps = math.lcm(rows.processes, cols.processes) // rows.processes
    in_transit = rows.block * math.ceil(rows.held(row, length) / (rows.block * laps))
    return {
        "lwork": lwork,
        "liwork": cols.held(col, length + skipped) + max(in_transit, cols.block),
    }
