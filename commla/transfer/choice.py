"""Which transport carries a transfer. All ranks choose alike."""

import math

from commla.backend import HOST, Array, Backend
from commla.runtime.arena import MIN_SLOTS, Arena
from commla.runtime.context import Context
from commla.runtime.gpus import GpuContext, connect
from commla.runtime.workspace import MAX_CHUNK_BYTES, Budget
from commla.transfer.gpu_transports import DirectTransport, NcclTransport, StagedTransport
from commla.transfer.transport import Transport


def transport_for(context: Context, backend: Backend, nbytes: int) -> Transport | NcclTransport:
    """For a matrix of `nbytes`. Collective."""
    if backend.device != HOST.device:
        return _between_gpus(connect(context), Budget.within(context.memory_limit, backend))
    context = context.host
    resolved = context.resolved
    if resolved.transport is None:
        resolved.transport = Transport(context, HOST, resolved.budget)
        if context.arena and _shared_bytes(context):
            resolved.transport.share(context.arena)
    if nbytes >= context.arena_bytes and (room := _shared_bytes(context)):
        context.arena = Arena.create(context.rank, context.node_leader, room, context.from_all)
        context.arena_bytes = math.inf
        if context.arena:
            resolved.transport.share(context.arena)
    return resolved.transport


def common_memory(context: Context) -> list[Array] | None:
    """Each rank's part of the arena, if all share one. No transfer may be under way."""
    arena, room, near = context.arena, _shared_bytes(context), context.resolved.neighbours
    if not (arena and room and len(near) == len(arena.slots_of) == context.size):
        return None
    return [slots.reshape(-1)[:room] for slots in arena.slots_of.values()]


def _shared_bytes(context: Context) -> int:
    """Half of the buffers' share, if the options allow shared memory and some node could use it."""
    resolved = context.resolved
    room = resolved.budget.slots * resolved.budget.chunk_bytes
    is_wanted = resolved.options.shared_memory and resolved.topology.node_count < context.size
    return room if is_wanted and room >= MIN_SLOTS * MAX_CHUNK_BYTES else 0


def _between_gpus(gpus: GpuContext, budget: Budget) -> Transport | NcclTransport:
    name = gpus.transport
    if name == "nccl":
        return NcclTransport(gpus)
    return (DirectTransport if name == "mpi" else StagedTransport)(gpus, budget)
