"""How ranks are grouped into nodes, racks and further tiers, and what the links between cost."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from commla.layout.axis import Indices, digest_of

STRIP_MESSAGES = 6
TAPER = 2  # how much less each further tier gives a rank, unless the user says


class Rates(NamedTuple):
    """The machine as the planners see it, however many ranks run. `commla tune` measures these."""

    flops: float = 80e9  # of one core, in a large float64 GEMM
    copy_bandwidth: float = 10e9  # bytes a second, as are all bandwidths
    message_seconds: float = 10e-6  # a rank's own time for a message, with cold caches
    node_bandwidth: float = 5e9  # packed, handed over and unpacked between two ranks of a node
    memory_bandwidth: float = 40e9  # the same, for all ranks of a node together
    link_bandwidth: float = 12.5e9  # out of a node, for all its ranks together
    link_latency: float = 2e-6
    gpu_flops: float = 50e12
    gpu_copy_bandwidth: float = 1e12


TYPICAL = Rates()


class Tier(NamedTuple):
    """One level of the network: "node" first, if it is described, and then racks and so on.

    A group holds `size` consecutive groups of the tier below, or those with the same label:
    `labels` has one for each, in the order of their lowest ranks. `bandwidth`, in bytes a second,
    and `latency`, in seconds, describe the link out of one group.
    """

    name: str
    size: int | None = None
    bandwidth: float | None = None
    latency: float | None = None
    labels: Sequence[Hashable] | None = None


class Topology:
    """`groups[t][rank]` is a rank's group in tier `t`; tier 0 is the nodes.

    Two ranks are at distance 0 if they are one, 1 within a node, 2 within a rack, and so on.
    """

    def __init__(
        self, nodes: ArrayLike, tiers: Sequence[Tier] = (), rates: Rates = TYPICAL
    ) -> None:
        self.rates = rates
        if not tiers or tiers[0].name != "node":
            tiers = Tier("node"), *tiers
        self.names = [tier.name for tier in tiers]
        self.groups = [_numbered(nodes)]
        for tier in tiers[1:]:
            self.groups.append(_parents(tier, int(self.groups[-1].max()) + 1)[self.groups[-1]])
        self.nodes = self.groups[0]
        self.ranks, self.node_count = len(self.nodes), int(self.nodes.max()) + 1
        # Whether all pairs of ranks are equally far apart.
        self.is_flat = all(groups.max() in (0, self.ranks - 1) for groups in self.groups)
        # The most ranks in a rank, in a node, and so on.
        self.group_sizes = 1, *(int(np.bincount(groups).max()) for groups in self.groups)

        # By distance. All ranks of a group share its link, and the slowest link sets the pace.
        near = min(rates.node_bandwidth, rates.memory_bandwidth / self.group_sizes[1])
        costs, latencies = [0, 1 / near], [0.0, 0.0]
        share = rates.link_bandwidth / self.group_sizes[1] * TAPER
        for tier, size in zip(tiers, self.group_sizes[1:], strict=True):
            share = tier.bandwidth / size if tier.bandwidth else share / TAPER
            costs.append(max(costs[-1], 1 / share))
            latency = rates.link_latency if tier.latency is None else tier.latency
            latencies.append(latencies[-1] + latency)
        self.seconds_per_byte = tuple(map(float, costs))
        self.latencies = tuple(map(float, latencies))
        self.diameter = 1 + sum(bool(groups.any()) for groups in self.groups)
        # A strip of a pipelined broadcast stays on the link far longer than a rank handles it.
        self.strip_bytes = int(STRIP_MESSAGES * rates.message_seconds / costs[2]) + 1
        self._digest = hash(
            (digest_of(self.groups), *self.seconds_per_byte, *self.latencies, *rates)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and (self._digest, self.names) == (
            other._digest,
            other.names,
        )

    def __hash__(self) -> int:
        return self._digest


def uniform(
    ranks: int, per_node: int, tiers: Sequence[Tier] = (), rates: Rates = TYPICAL
) -> Topology:
    """Each run of `per_node` ranks is a node."""
    return Topology(np.arange(ranks) // per_node, tiers, rates)


def _numbered(labels: ArrayLike) -> Indices:
    """Labels as 0, 1, 2 ... in the order of their first appearance."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse]


def _parents(tier: Tier, children: int) -> Indices:
    if tier.labels is None:
        return np.arange(children) // (tier.size or children)
    if len(tier.labels) != children:
        raise ValueError(
            f"tier {tier.name!r} has {len(tier.labels)} labels, "
            f"but the tier below has {children} groups"
        )
    return _numbered([repr(label) for label in tier.labels])
