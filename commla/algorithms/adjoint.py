"""A block column that lies along a grid's rows, for the columns of a Hermitian matrix."""

from commla.backend import Array
from commla.transfer.team import Place
from commla.transfer.view import MatrixView


async def share_adjoint(A: MatrixView, place: Place, start: int, L: Array, M: Array) -> None:
    """L has the rows that match this rank's of A from `start` on. M gets those of its columns."""
    rows, cols = (axis.sliced(start, axis.extent) for axis in (A.layout.rows, A.layout.cols))
    shares, messages = cols.intersect(place.j, rows, False), place.column.nothing()
    for source, runs in shares:
        messages += place.column.broadcast(L if source == place.i else M, source, runs)
    await messages
    for source, runs in shares:
        if source == place.i:
            A.backend.copy_rows(L, M, runs)
