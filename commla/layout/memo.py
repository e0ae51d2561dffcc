"""One bounded store for everything derived from layouts: slices, overlaps and plans.

The bound is in bytes, because a pivoted axis weighs a thousand times more than a regular one.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from threading import Lock
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

MAX_BYTES = 32 << 20
ENTRY_BYTES = 1024  # the key, and the Python objects around an entry's arrays


class Store:
    """Values by key; the oldest leave when the total weight passes the capacity."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.capacity = MAX_BYTES
        self.weight = 0
        self.lock = Lock()

    def put(self, key: Hashable, value: object, weight: int) -> None:
        with self.lock:
            if key not in self.entries:
                self.entries[key] = value, weight
                self.weight += weight
            while self.weight > self.capacity:
                self.weight -= self.entries.popitem(last=False)[1][1]


store = Store()


def memoized(
    weigh: Callable[[Any], int] = lambda _: 0,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Remember a pure function of positional arguments; `weigh` gives a result's bytes."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def remembered(*args: Any) -> Any:
            key = function, args
            if entry := store.entries.get(key):
                return entry[0]
            value = cast("Callable[..., R]", function)(*args)
            store.put(key, value, ENTRY_BYTES + weigh(value))
            return value

        return cast("Callable[P, R]", remembered)

    return decorate
