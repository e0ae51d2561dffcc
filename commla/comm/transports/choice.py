"""Which transport carries a transfer. All ranks call this together, and choose alike."""

from commla.backend import HOST, Backend
from commla.comm.arena import MIN_SLOTS, Arena
from commla.comm.buffers import MAX_CHUNK_BYTES, Budget
from commla.comm.context import Context
from commla.comm.gpus import GpuContext, connect
from commla.comm.transports.direct import DirectTransport
from commla.comm.transports.messages import MessageTransport
from commla.comm.transports.nccl import NcclTransport
from commla.comm.transports.shared import MIN_SHARED_BYTES, SharedMemoryTransport
from commla.comm.transports.staged import StagedTransport

Transport = MessageTransport | NcclTransport


def choose(context: Context, backend: Backend, nbytes: int) -> Transport:
    """For a transfer whose largest cell has `nbytes`."""
    if backend is not HOST:
        return _between_gpus(connect(context), Budget.within(context.memory_limit, backend))
    chosen, is_large = context.terms.transports, nbytes >= MIN_SHARED_BYTES
    if is_large not in chosen:
        chosen[is_large] = _between_hosts(context.host, is_large)
    return chosen[is_large]


def _between_hosts(context: Context, is_large: bool) -> Transport:
    options, topology, neighbours, _, budget, *_ = context.terms
    room = budget.slots * budget.chunk_bytes  # half of the buffers' share
    wanted = is_large and options.shared_memory and room >= MIN_SLOTS * MAX_CHUNK_BYTES
    if wanted and topology.node_count < context.size:
        if not context.has_sought_arena:
            context.arena, context.has_sought_arena = Arena.create(context.comm, room), True
        if arena := context.arena:
            near = frozenset(neighbours & arena.slots_of.keys())
            return SharedMemoryTransport(context.comm, context.pool, budget, arena, near)
    return MessageTransport(context.comm, HOST, context.pool, budget)


def _between_gpus(gpus: GpuContext, budget: Budget) -> Transport:
    name = gpus.transport
    if name == "nccl":
        return NcclTransport(gpus)
    return (DirectTransport if name == "mpi" else StagedTransport)(gpus, budget)
