"""Who hands what two cells share to whom. Execution and prediction both follow this.

A cell's copies all receive, each from the nearest holder. Its partial sums all send, and the
nearest of them receives. What several ranks of a node need from outside crosses the network once.
"""

from typing import NamedTuple

import numpy as np

from commla.layout.axis import Indices
from commla.layout.owners import Owners
from commla.layout.topology import Topology


class Hops(NamedTuple):
    """Receiver `x` gets meeting `meetings[x]`'s data from its origin, by the hand of its sender."""

    meetings: Indices
    origins: Indices
    senders: Indices
    receivers: Indices


def route(
    source: Owners, target: Owners, source_cells: Indices, target_cells: Indices, topology: Topology
) -> Hops:
    """The hops for each meeting of a source cell and a target cell, numbered in row-major order."""
    holders = source.table.reshape(-1, source.depth)[source_cells]
    receivers = target.table.reshape(-1, target.depth)[target_cells]
    source_turns, target_turns = _turns(source, source_cells), _turns(target, target_cells)
    if target.partial:
        terms = holders if source.partial else holders[:, :1]
        receivers = _nearest(receivers, terms, source_turns, topology)
    if source.partial:
        origins, receivers = np.broadcast_arrays(holders, receivers)
    else:
        # A node's ranks choose alike, so that one copy serves them all.
        choosers = receivers if topology.is_flat else topology.nodes[receivers]
        origins = _nearest(holders, receivers, target_turns + choosers, topology)
    senders = origins
    if receivers.shape[1] > 1 and not source.partial and 1 < topology.node_count < topology.ranks:
        relayed = topology.nodes[origins] != topology.nodes[receivers]
        gateways = _gateways(receivers, source_turns, topology)
        senders = np.where(relayed & (gateways != receivers), gateways, origins)
    meetings = np.arange(len(receivers)).repeat(receivers.shape[1])
    return Hops(meetings, origins.ravel(), senders.ravel(), receivers.ravel())


def _turns(owners: Owners, cells: Indices) -> Indices:
    """A number that changes along both sides of the table, to share out a choice among equals."""
    return (cells + cells // owners.table.shape[1] * (1 - owners.table.shape[1] % 2))[:, None]


def _nearest(choices: Indices, ranks: Indices, turns: Indices, topology: Topology) -> Indices:
    """For each of a meeting's `ranks`, the nearest of its `choices`."""
    count = choices.shape[1]
    if count == 1:
        return choices.repeat(ranks.shape[1], axis=1)
    distances = topology.distance(ranks[:, :, None], choices[:, None, :])
    best = (distances * count + (np.arange(count) - turns[:, :, None]) % count).argmin(axis=2)
    return np.take_along_axis(choices, best, axis=1)


def _gateways(receivers: Indices, turns: Indices, topology: Topology) -> Indices:
    """For each receiver, the one on its node that takes the meeting's data in from outside."""
    groups = np.arange(len(receivers))[:, None] * topology.node_count + topology.nodes[receivers]
    order = groups.ravel().argsort(kind="stable")
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    inverse = inverse.reshape(groups.shape)
    firsts = sizes.cumsum() - sizes
    return receivers.ravel()[order[firsts[inverse] + turns % sizes[inverse]]]
