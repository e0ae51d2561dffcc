"""Which transport carries a transfer. All ranks choose alike."""

from commla.backend import HOST, Backend
from commla.comm.arena import MIN_SLOTS, Arena
from commla.comm.context import Context
from commla.comm.gpus import GpuContext, connect
from commla.comm.transports.direct import DirectTransport
from commla.comm.transports.messages import MessageTransport
from commla.comm.transports.nccl import NcclTransport
from commla.comm.transports.shared import SharedMemoryTransport
from commla.comm.transports.staged import StagedTransport
from commla.comm.workspace import MAX_CHUNK_BYTES, Budget

Transport = MessageTransport | NcclTransport

ARENA_BYTES = 32 << 10  # for each rank; the first matrix so large makes the nodes share memory


def transport_for(context: Context, backend: Backend, nbytes: int) -> Transport:
    """For a matrix of `nbytes`. Collective."""
    if backend is not HOST:
        return _between_gpus(connect(context), Budget.within(context.memory_limit, backend))
    context = context.host
    terms = context.terms
    is_due = not context.has_sought_arena and nbytes >= ARENA_BYTES * context.size
    if is_due and (room := _shared_bytes(context)):
        context.arena, context.has_sought_arena = Arena.create(context.comm, room), True
        terms.transport = None
    if terms.transport is None:
        terms.transport = _between_hosts(context)
    return terms.transport


def _shared_bytes(context: Context) -> int:
    """Half of the buffers' share, if the options allow shared memory and some node could use it."""
    terms = context.terms
    room = terms.budget.slots * terms.budget.chunk_bytes
    is_wanted = terms.options.shared_memory and terms.topology.node_count < context.size
    return room if is_wanted and room >= MIN_SLOTS * MAX_CHUNK_BYTES else 0


def _between_hosts(context: Context) -> Transport:
    arena, terms = context.arena, context.terms
    if arena and _shared_bytes(context):
        near = frozenset(terms.neighbours & arena.slots_of.keys())
        return SharedMemoryTransport(context.comm, context.pool, terms.budget, arena, near)
    return MessageTransport(context.comm, HOST, context.pool, terms.budget)


def _between_gpus(gpus: GpuContext, budget: Budget) -> Transport:
    name = gpus.transport
    if name == "nccl":
        return NcclTransport(gpus)
    return (DirectTransport if name == "mpi" else StagedTransport)(gpus, budget)
