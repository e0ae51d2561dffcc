"""Counting the matrix data that this rank hands to others."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Traffic:
    bytes: int = 0
    off_node_bytes: int = 0
    messages: int = 0


_counters: ContextVar[tuple[Traffic, ...]] = ContextVar("commla_traffic", default=())
counters = _counters.get


@contextmanager
def traffic() -> Iterator[Traffic]:
    """Count the matrix data that this rank sends inside a `with` block. Blocks may nest."""
    counter = Traffic()
    token = _counters.set((*_counters.get(), counter))
    try:
        yield counter
    finally:
        _counters.reset(token)


def record(nbytes: int, peers: Sequence[int], neighbours: Container[int]) -> None:
    """A message that this rank has handed to each of the peers."""
    for counter in _counters.get():
        counter.bytes += nbytes * len(peers)
        counter.off_node_bytes += nbytes * sum(peer not in neighbours for peer in peers)
        counter.messages += len(peers)
