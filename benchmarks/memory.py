"""The peak workspace of one of commla's calls, in a run that is not timed."""

import tracemalloc

from benchmarks.libraries import native, routines
from benchmarks.operands import Operands


def peak_workspace(operands: Operands) -> int:
    """The most bytes that a rank allocates, results included.

    The communicator is new, so the buffers that commla keeps between calls count too. Memory that
    is mapped directly, such as the arena that a node's ranks share, does not.
    """
    comm, interface = operands.comm.Dup(), routines.FromPython()
    if operands.operation.native:
        call = native.prepare(operands, comm)
    else:
        call = routines.prepare(interface, operands)
    operands.restore()
    tracemalloc.start()
    call.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    interface.close()
    comm.Free()
    return max(operands.comm.allgather(peak))
