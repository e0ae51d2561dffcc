"""Options, from `COMMLA_*` environment variables and from `with commla.options(...)`."""

import json
import math
import operator
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from commla.layout.topology import TYPICAL, Rates, Tier

_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
TRANSPORTS = ("staged", "mpi", "nccl")  # between GPUs, the best last


class Options(NamedTuple):
    memory_limit: int | None = None
    block_size: int | None = None
    ranks_per_node: int | None = None
    tiers: tuple[Tier, ...] = ()
    machine: Rates = TYPICAL
    shared_memory: bool = True
    progress: bool | None = None
    device: str = "cpu"
    transport: str = "auto"


def _count(value: Any) -> int:
    number = int(value) if isinstance(value, str) else operator.index(value)
    if number <= 0:
        raise ValueError
    return number


def _size(value: Any) -> int:
    if not (size := _SIZE.fullmatch(str(value).strip())):
        raise ValueError
    amount, prefix, binary = size.groups()
    power = " kmgt".index((prefix or " ").lower())
    return _count(int(float(amount) * (1024 if binary else 1000) ** power))


def _switch(value: Any) -> bool:
    return _SWITCH[str(value).lower()]


def _one_of(*names: str) -> tuple[Callable[[Any], str], str]:
    return (lambda value: names[names.index(value)]), " or ".join(map(repr, names))


def _tiers(value: Any) -> tuple[Tier, ...]:
    tiers: list[Tier] = []
    for entry in json.loads(value) if isinstance(value, str) else value:
        name, size, bandwidth, latency, labels = entry if isinstance(entry, Tier) else Tier(**entry)
        groupings = (size is not None) + (labels is not None)
        if groupings != (name != "node") or (name == "node" and tiers) or not (latency or 0) >= 0:
            raise ValueError
        size = None if size is None else _count(size)
        bandwidth = None if bandwidth is None else _size(bandwidth)
        tiers.append(
            Tier(str(name), size, bandwidth, latency, None if labels is None else tuple(labels))
        )
    return tuple(tiers)


def _rates(value: Any) -> Rates:
    given = json.loads(value) if isinstance(value, str) else value
    rates = Rates(*map(float, given if isinstance(given, Rates) else Rates(**given)))
    if not all(0 < rate < math.inf for rate in rates):
        raise ValueError
    return rates


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "memory_limit": (_size, "a positive number of bytes, or a size like '2GB'"),
    "block_size": (_count, "a positive integer"),
    "ranks_per_node": (_count, "a positive integer"),
    "tiers": (_tiers, "a list of tiers: 'node' first if at all, each other with a size or labels"),
    "machine": (_rates, f"a dictionary of positive numbers for {', '.join(Rates._fields)}"),
    "shared_memory": (_switch, "true or false"),
    "progress": (_switch, "true or false"),
    "device": _one_of("cpu", "cuda"),
    "transport": _one_of("auto", *TRANSPORTS),
}


def parse(option: str, value: Any, called: str | None = None) -> Any:
    """An option's value, checked; None gives its default."""
    if option not in _PARSERS:
        raise TypeError(f"unknown option {option!r}; there are {', '.join(_PARSERS)}")
    parser, expected = _PARSERS[option]
    try:
        return Options._field_defaults[option] if value is None else parser(value)
    except (TypeError, ValueError, KeyError, OverflowError):
        raise ValueError(f"{called or option} must be {expected}, got {value!r}") from None


def _from_environment(option: str) -> Any:
    variable = f"COMMLA_{option.upper()}"
    return parse(option, os.getenv(variable) or None, variable)


_INITIAL = Options(*map(_from_environment, Options._fields))
_current = ContextVar("commla_settings", default=_INITIAL)

current_options = _current.get


def shared_options() -> str:
    """The options that all ranks must agree on. Only rank 0 draws progress."""
    return _described(current_options())


@lru_cache(maxsize=16)
def _described(settings: Options) -> str:
    defaults = Options._field_defaults
    changed = {k: v for k, v in settings._asdict().items() if k != "progress" and v != defaults[k]}
    return ", ".join(f"{name}={value}" for name, value in changed.items()) or "the defaults"


@contextmanager
def options(**changes: Any) -> Iterator[Options]:
    """Change options inside a `with` block. All ranks must set the same values.

    memory_limit
        Workspace on each rank, in bytes or as a size like "2GB". By default, half of the rank's
        share of its node's memory.
    block_size
        The columns in one update of a factorization or a solve, or the band of `eigh`, to
        overrule the planner.
    ranks_per_node
        Treat each run of this many ranks as a node, in place of the real nodes.
    tiers
        The network above the nodes, as a list of `Tier`.
    machine
        The rates that the planners assume, as a dictionary such as `commla tune` prints.
    shared_memory
        False sends messages within a node too.
    progress
        Whether rank 0 shows a bar during long operations. By default, only on a terminal.
    device
        "cuda" offloads large products of host matrices to the GPU.
    transport
        How matrices on GPUs travel between ranks: "staged", "mpi" or "nccl", in place of "auto".

    Each is also an environment variable, such as `COMMLA_MEMORY_LIMIT`. None means the default.
    """
    settings = current_options()._replace(
        **{name: parse(name, value) for name, value in changes.items()}
    )
    token = _current.set(settings)
    try:
        yield settings
    finally:
        _current.reset(token)
