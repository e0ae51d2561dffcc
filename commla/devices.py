"""Moving a matrix between devices."""

from commla.checks import Call
from commla.comm.gpus import moved
from commla.comm.shards import Shards


def to_device(matrix: object, device: str) -> Shards:
    with Call("to", matrix) as call:
        call.place_on(device)
        return moved(call.matrix("the matrix", matrix), device)
