"""NCCL's point-to-point calls over MPI. A send waits for its receive, so a bad order hangs."""

import itertools
from types import SimpleNamespace

from mpi4py import MPI

from commla.runtime.tasks import wait

from . import streams

available = True
NCCL_UINT8 = 1

_state = SimpleNamespace(world=None, group=None)
_serials = itertools.count()


def connect():
    _state.world = MPI.COMM_WORLD.Dup()


def get_version():
    return 22800


def get_unique_id():
    return _state.world.rank, next(_serials)


def groupStart():
    _state.group = []


def groupEnd():
    streams.current().synchronize()
    requests = [start() for start in _state.group]
    while any(requests):
        wait(requests)
    _state.group = None


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        world, (root, serial) = _state.world, commId
        self.tag = 2 * serial
        if rank == 0:
            self.ranks = {0: root} | dict(world.recv(tag=self.tag + 1) for _ in range(ndev - 1))
            for other in range(1, ndev):
                world.send(self.ranks, self.ranks[other], self.tag + 1)
        else:
            world.send((rank, world.rank), root, self.tag + 1)
            self.ranks = world.recv(source=root, tag=self.tag + 1)

    def send(self, *args):
        self._post(_state.world.Issend, *args)

    def recv(self, *args):
        self._post(_state.world.Irecv, *args)

    def _post(self, start, address, count, datatype, peer, stream):
        assert (datatype, stream) == (NCCL_UINT8, streams.current().ptr)
        buffer = MPI.buffer.fromaddress(address, count)
        _state.group.append(lambda: start(buffer, self.ranks[peer], self.tag))

    def destroy(self):
        self.ranks = None
