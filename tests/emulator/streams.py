"""Streams that put their work off until something waits for it."""

import itertools
from collections import deque
from types import SimpleNamespace

_numbers = itertools.count()


class Stream:
    def __init__(self, non_blocking=False, priority=None):
        self.ptr = next(_numbers)
        self._queue, self.queued, self.finished = deque(), 0, 0
        self.freed = []  # memory that was allocated on this stream
        ALL.append(self)

    def submit(self, action):
        self._queue.append(action)
        self.queued += 1

    def run(self, until):
        while self.finished < until:
            self.finished += 1
            self._queue.popleft()()

    def synchronize(self):
        self.run(self.queued)

    def record(self, event=None):
        event = event or Event()
        event.stream, event.position = self, self.queued
        return event

    def wait_event(self, event):
        self.submit(event.synchronize)

    def use(self):
        _state.current = self
        return self

    def __enter__(self):
        _state.entered.append(self)
        return self.use()

    def __exit__(self, *_):
        """As in CuPy 14.2, back to the enclosing `with`, even if `use` chose another since."""
        _state.entered.pop()
        _state.entered[-1].use()


class Event:
    def __init__(self, disable_timing=False):
        self.stream, self.position = None, 0

    @property
    def done(self):
        return self.stream.finished >= self.position

    def synchronize(self):
        self.stream.run(self.position)


def current():
    return _state.current


ALL = []
Stream.null = Stream()
_state = SimpleNamespace(current=Stream.null, entered=[Stream.null])
