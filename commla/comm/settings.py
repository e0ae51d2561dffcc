"""Options, from `COMMLA_*` environment variables and from `with commla.options(...)`."""

import operator
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Settings(NamedTuple):
    memory_limit: int | None = None
    ranks_per_node: int | None = None
    block_size: int | None = None


def _positive(name: str, value: Any) -> int | None:
    if value is None:
        return None
    is_size = name.lower().endswith("memory_limit")
    try:
        if is_size and (size := _SIZE.fullmatch(str(value).strip())):
            amount, prefix, binary = size.groups()
            power = " kmgt".index((prefix or " ").lower())
            number = int(float(amount) * (1024 if binary else 1000) ** power)
        else:
            number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError, OverflowError):
        number = 0
    if number <= 0:
        expected = (
            "a positive number of bytes, or a size like '2GB'" if is_size else "a positive integer"
        )
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    return number


_VARIABLES = [f"COMMLA_{name.upper()}" for name in Settings._fields]
_FROM_ENVIRONMENT = Settings(*(_positive(name, os.getenv(name) or None) for name in _VARIABLES))
_current = ContextVar("commla_settings", default=_FROM_ENVIRONMENT)

current = _current.get


@contextmanager
def options(**changes: int | float | str | None) -> Iterator[Settings]:
    """Change options inside a `with` block. All ranks must set the same values.

    memory_limit
        Workspace on each rank, in bytes or as a size like "2GB". By default, half of the rank's
        share of its node's memory.
    ranks_per_node
        Treat each run of this many ranks as a node, in place of the real nodes.
    block_size
        The panel width of factorizations and solves, to overrule the planner.

    Each is also an environment variable, such as `COMMLA_MEMORY_LIMIT`. None means the default.
    """
    if unknown := changes.keys() - Settings._fields:
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(Settings._fields)}")
    settings = current()._replace(**{name: _positive(name, v) for name, v in changes.items()})
    token = _current.set(settings)
    try:
        yield settings
    finally:
        _current.reset(token)
