"""Moving a matrix between devices."""

from commla.backend import backend_for
from commla.checks import Call
from commla.comm.shards import Shards


def to_device(matrix: object, device: str) -> Shards:
    with Call("to", matrix) as call:
        call.depends_on(device=backend_for(device).device)
        return call.matrix("the matrix", matrix)
