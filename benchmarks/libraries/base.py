"""What every library offers to a trial."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.operands import Operands


class Call(NamedTuple):
    run: Callable[[], Any]  # what is timed
    result: Callable[[Any], Any]  # turns what `run` returned into what the check takes


Prepare = Callable[[Operands], Call]
