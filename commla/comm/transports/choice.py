"""Which transport carries a transfer. All ranks call this together, and choose alike."""

from commla.backend import Backend
from commla.comm import settings
from commla.comm.arena import MIN_SLOTS, Arena
from commla.comm.buffers import MAX_CHUNK_BYTES, Budget
from commla.comm.context import Context
from commla.comm.transports.messages import MessageTransport
from commla.comm.transports.shared import MIN_SHARED_BYTES, SharedMemoryTransport


def choose(context: Context, backend: Backend, budget: Budget, nbytes: int) -> MessageTransport:
    """For a transfer whose largest cell has `nbytes`."""
    room = budget.slots * budget.chunk_bytes  # half of the buffers' share
    wanted = nbytes >= MIN_SHARED_BYTES and room >= MIN_SLOTS * MAX_CHUNK_BYTES
    if wanted and settings.current().shared_memory and context.topology.node_count < context.size:
        if not context.has_sought_arena:
            context.arena, context.has_sought_arena = Arena.create(context.comm, room), True
        if arena := context.arena:
            near = context.neighbours & arena.slots_of.keys()
            return SharedMemoryTransport(context.comm, context.pool, budget, arena, frozenset(near))
    return MessageTransport(context.comm, backend, context.pool, budget)
