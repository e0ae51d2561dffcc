"""A rank whose script ends early gives the others an error, or they would wait for it for ever."""

import atexit
from functools import cache

from commla.comm.agreement import Agreement
from commla.comm.context import Context
from commla.comm.mpi import MPI, ending


def take_leave_at_the_end(world: Context) -> None:
    """The end of the script, or its `MPI.Finalize()`, counts as one more call on the world."""

    @cache
    def take_leave() -> None:
        while ending.is_orderly():
            try:
                with Agreement(world, "the end of the script"):
                    return
            except MPI.Exception:
                raise
            except Exception:  # the ranks that are in another call report it, and may go on
                continue

    atexit.register(take_leave)
    # MPI_Finalize begins by deleting the attributes of COMM_SELF.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: take_leave()), True)
