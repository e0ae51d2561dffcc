"""Where this rank's time goes: in each phase, to computing, transferring or waiting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass
from functools import wraps
from types import coroutine
from typing import Any, NamedTuple, ParamSpec, TypeVar

from commla.runtime.mpi import MPI

P = ParamSpec("P")
T = TypeVar("T")

UNNAMED = "other"


@dataclass
class Seconds:
    compute: float = 0
    transfer: float = 0
    waiting: float = 0


class Span(NamedTuple):
    """A stretch of one activity, on MPI's clock."""

    start: float
    stop: float
    phase: str
    activity: str


class Profile:
    """`phases` maps a name like "fit / cholesky" to its seconds, less those of its inner phases."""

    def __init__(self, timeline: bool = False) -> None:
        self.phases: dict[str, Seconds] = defaultdict(Seconds)
        self.timeline: list[Span] | None = [] if timeline else None
        self._names: list[str] = []
        self._activities = ["compute"]
        self._since = MPI.Wtime()

    @property
    def total(self) -> Seconds:
        return Seconds(*map(sum, zip(*map(astuple, self.phases.values()), strict=True)))

    def _charge(self) -> None:
        """Book the time since the last change to the present phase and activity."""
        now, name, activity = MPI.Wtime(), " / ".join(self._names) or UNNAMED, self._activities[-1]
        vars(self.phases[name])[activity] += now - self._since
        if self.timeline is not None:
            self.timeline.append(Span(self._since, now, name, activity))
        self._since = now

    def __str__(self) -> str:
        rows = [*self.phases.items(), ("total", self.total)]
        width = max(len(name) for name, _ in [*rows, ("seconds", None)])
        lines = [f"{'seconds':<{width}}" + "".join(f"{title:>10}" for title in vars(Seconds()))]
        for name, seconds in rows:
            lines.append(f"{name:<{width}}" + "".join(f"{s:10.3f}" for s in astuple(seconds)))
        return "\n".join(lines)


_profiles: ContextVar[tuple[Profile, ...]] = ContextVar("commla_profiles", default=())
profiles = _profiles.get


@contextmanager
def profile(timeline: bool = False) -> Iterator[Profile]:
    """Time this rank inside a `with` block; print the result for a table. Blocks may nest.

    With `timeline` it also keeps each stretch of time, for `save_timeline`.
    """
    result = Profile(timeline)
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
    """Count a block's time as "transfer" or "waiting"."""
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
