"""A progress bar on rank 0, which appears once a loop has run for a while."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

from commla.runtime.options import current_options

T = TypeVar("T")

DELAY_SECONDS = 2.0
BOUNDED = "{desc} {percentage:3.0f}% |{bar}| {remaining} left"
OPEN_ENDED = "{desc}: round {n}"

_tracking = ContextVar("commla_tracking", default=False)


def tracked(
    steps: Iterable[T], name: str, rank: int, *, shrinking: bool = False, open_ended: bool = False
) -> Iterable[T]:
    """The steps of a loop; only the outermost loop gets a bar.

    A `shrinking` loop works on a trailing matrix, so a cube of its work is left. An `open_ended`
    one stops when it has converged.
    """
    wanted = current_options().progress
    if rank or wanted is False or _tracking.get() or not (wanted or _is_watched()):
        return steps
    listed = steps if isinstance(steps, Sequence) else list(steps)
    return _with_bar(listed, name, 3 if shrinking else 1, open_ended)


def _with_bar(steps: Sequence[T], name: str, power: int, open_ended: bool) -> Iterator[T]:
    start, bar = monotonic(), None
    _tracking.set(True)
    try:
        for count, step in enumerate(steps):
            done = count if open_ended else 1 - (1 - count / len(steps)) ** power
            if bar is not None:
                bar.update(done - bar.n)
            elif monotonic() - start >= DELAY_SECONDS:
                from tqdm import tqdm  # most runs never need it

                total, form = (None, OPEN_ENDED) if open_ended else (1, BOUNDED)
                bar = tqdm(
                    desc=name, total=total, initial=done, bar_format=form, leave=False, ncols=72
                )
            yield step
    finally:
        _tracking.set(False)
        if bar is not None:
            bar.close()


def _is_watched() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, a script's own stand-in, or closed
        return False
