"""Ranks agree before they act, so that trouble on one is an error on all and never a hang."""

from __future__ import annotations

import marshal
import pickle
import zlib
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from commla.runtime.options import shared_options
from commla.runtime.reservation import CHECKED_BYTES
from commla.runtime.tasks import thread

if TYPE_CHECKING:
    from commla.runtime.context import Context

NESTED = "a call cannot start during another: let a signal handler only set a flag"


class Agreement:
    """A block of local work, at whose end all ranks raise the same error or none does.

        with Agreement(context, "matmul") as call:
            ...  # checks and allocations, but no communication
            call.depends_on(A=A, alpha=alpha)

    It costs one small all-reduce when all is well. Large matrices that the block allocates are
    then held against the free memory, so it must leave filling them to a later one.
    """

    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.facts: dict[str, Any] = {"the call": name, "the options": shared_options()}

    def depends_on(self, **facts: Any) -> None:
        """Values that must be the same on every rank: by their `signature`, if they have one."""
        self.facts.update(facts)

    def __enter__(self) -> Agreement:
        if not self.context.is_alive:
            raise ValueError("the matrix's communicator has been freed")
        if thread.is_communicating:
            raise RuntimeError(NESTED)
        self.context.reservation.nbytes, self.context.reservation.shape = 0, None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not (error is None or isinstance(error, Exception)):
            return
        context, is_large = self.context, self.context.reservation.nbytes >= CHECKED_BYTES
        if context.size > 1:
            signatures = [getattr(fact, "signature", fact) for fact in self.facts.values()]
            digest = zlib.crc32(_encoded(signatures))
            self._claim = digest, -digest, error is not None, context.workspace.copies, is_large
            outcome = context.partners.meet(self.facts["the call"], self._claim)
            is_large = self._settle(outcome, error)
        else:
            thread.partners = None
        if is_large and error is None:
            context.reservation.check(context.node_leader, context.from_all)

    def confirm(self) -> None:
        """Agree once more on the same facts."""
        if thread.is_communicating:
            raise RuntimeError(NESTED)
        outcome = self.context.partners.meet(self.facts["the call"], self._claim)
        if outcome != self._claim:
            self._settle(outcome, None)

    def _settle(self, outcome: tuple[int, ...], error: BaseException | None) -> bool:
        """Raise any error or difference. Returns whether some rank was promised much memory."""
        highest, lowest, failed, self.context.workspace.copies, is_large = outcome
        if failed:
            errors = self.context.from_all(None if error is None else _portable(error))
            rank, first = next((rank, e) for rank, e in enumerate(errors) if e is not None)
            if rank != self.context.rank or type(first) is not type(error):
                raise first from error
        elif highest != -lowest:
            raise ValueError(self._difference())
        return bool(is_large)

    def _difference(self) -> str:
        mine = {
            name: (_encoded(_signature(fact)), _describe(fact)) for name, fact in self.facts.items()
        }
        first, *others = self.context.from_all(mine)
        absent = b"", "nothing"
        return next(
            f"ranks disagree about {name}: rank 0 has {first.get(name, absent)[1]}, "
            f"rank {rank} has {theirs.get(name, absent)[1]}"
            for rank, theirs in enumerate(others, start=1)
            for name in first | theirs
            if first.get(name, absent)[0] != theirs.get(name, absent)[0]
        )


def _signature(fact: Any) -> Any:
    return getattr(fact, "signature", fact)


def _encoded(value: Any) -> bytes:
    """The same bytes in every process: marshal's version 2 is blind to the identity of objects."""
    try:
        return marshal.dumps(value, 2)
    except ValueError:  # it takes only built-in types, but at ten times the speed
        return repr(value).encode()


def _describe(fact: Any) -> str:
    return str(fact) if isinstance(fact, np.dtype) else repr(fact)


def _portable(error: BaseException) -> BaseException:
    """The error itself if other ranks can rebuild it, else its nearest built-in kind."""
    for kind in type(error).__mro__:
        try:
            candidate = error if kind is type(error) else kind(str(error))
            if str(pickle.loads(pickle.dumps(candidate))) == str(error):
                return candidate
        except Exception:
            continue
    return RuntimeError(str(error))
