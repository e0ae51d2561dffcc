"""Where this rank's time goes: in each phase, to computing, transferring or waiting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass
from functools import wraps
from time import perf_counter
from types import coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

UNNAMED = "other"


@dataclass
class Seconds:
    compute: float = 0
    transfer: float = 0
    waiting: float = 0


class Profile:
    """`phases` maps a name like "fit / cholesky" to its seconds, less those of its inner phases."""

    def __init__(self) -> None:
        self.phases: dict[str, Seconds] = defaultdict(Seconds)
        self._names: list[str] = []
        self._activities = ["compute"]
        self._since = perf_counter()

    @property
    def total(self) -> Seconds:
        return Seconds(*map(sum, zip(*map(astuple, self.phases.values()), strict=True)))

    def _charge(self) -> None:
        """Book the time since the last change to the present phase and activity."""
        now = perf_counter()
        seconds = vars(self.phases[" / ".join(self._names) or UNNAMED])
        seconds[self._activities[-1]] += now - self._since
        self._since = now

    def __str__(self) -> str:
        rows = [*self.phases.items(), ("total", self.total)]
        width = max(len(name) for name, _ in [*rows, ("seconds", None)])
        lines = [f"{'seconds':<{width}}" + "".join(f"{title:>10}" for title in vars(Seconds()))]
        for name, seconds in rows:
            lines.append(f"{name:<{width}}" + "".join(f"{s:10.3f}" for s in astuple(seconds)))
        return "\n".join(lines)


_profiles: ContextVar[tuple[Profile, ...]] = ContextVar("commla_profiles", default=())


@contextmanager
def profile() -> Iterator[Profile]:
    """Time this rank inside a `with` block; print the result for a table. Blocks may nest."""
    result = Profile()
    token = _profiles.set((*_profiles.get(), result))
    try:
        yield result
    finally:
        _profiles.reset(token)
        result._charge()
        result.phases = dict(result.phases)


class phase:
    """Give a `with` block, or a decorated function, its own row in a profile."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        for each in _profiles.get():
            each._charge()
            self._stack(each).append(self.name)

    def __exit__(self, *_: object) -> None:
        for each in _profiles.get():
            each._charge()
            self._stack(each).pop()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def timed(*args: P.args, **keywords: P.kwargs) -> T:
            if not _profiles.get():
                return function(*args, **keywords)
            with self:
                return function(*args, **keywords)

        return timed

    def _stack(self, of: Profile) -> list[str]:
        return of._names


class _Activity(phase):
    def _stack(self, of: Profile) -> list[str]:
        return of._activities


def charged(activity: str) -> phase:
    """Count a function's time as "transfer" or "waiting"."""
    return _Activity(activity)


def transferring(task: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Count a coroutine's time as "transfer" while it runs, but not while it is suspended."""
    return _timed(task) if _profiles.get() else task


async def _timed(task: Coroutine[Any, Any, T]) -> T:
    resume = charged("transfer")(task.send)
    try:
        while True:
            await _suspend(resume(None))
    except StopIteration as end:
        return end.value


@coroutine
def _suspend(awaited: object) -> Generator[object, None, None]:
    yield awaited
