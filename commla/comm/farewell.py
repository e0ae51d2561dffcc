"""A rank whose script ends early gives the others an error, or they would wait for it for ever."""

from __future__ import annotations

import atexit
from typing import TYPE_CHECKING

from commla.comm.agreement import Agreement
from commla.comm.mpi import MPI, ending

if TYPE_CHECKING:
    from commla.comm.context import Context

_owed: list[Context] = []  # the world, from its first use until this rank has left it


def take_leave_at_the_end(world: Context) -> None:
    """The end of the script, or its `MPI.Finalize()`, counts as one more call on the world."""
    _owed.append(world)
    # MPI_Finalize begins by deleting the attributes of COMM_SELF.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _take_leave()), True)


@atexit.register  # at import, so that it runs after the script's own handlers
def _take_leave() -> None:
    while _owed and ending.is_orderly():
        ending.flush_output()  # the others may take hours, and be killed
        try:
            with Agreement(_owed[0], "the end of the script") as call:
                del call.facts["the options"]
            _owed.clear()
        except MPI.Exception:
            raise
        except Exception:  # the ranks that are in another call report it, and may go on
            continue
