"""ScaLAPACK's routines, such as `pdgemm`, in place on the caller's local arrays.

They keep ScaLAPACK's names, argument order, one-based offsets, descriptors and `ipiv`, and return
`info`. No ScaLAPACK library is needed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from commla.scalapack.blacs import blacs_gridexit, blacs_gridinfo, blacs_gridinit, blacs_gridmap
from commla.scalapack.descriptors import descinit
from commla.scalapack.functions import python_function
from commla.scalapack.indices import indxg2l, indxg2p, indxl2g, numroc
from commla.scalapack.signatures import ROUTINES

__all__ = [
    "blacs_gridexit",
    "blacs_gridinfo",
    "blacs_gridinit",
    "blacs_gridmap",
    "descinit",
    "indxg2l",
    "indxg2p",
    "indxl2g",
    "numroc",
]
__all__ += list(ROUTINES)

globals().update({name: python_function(routine) for name, routine in ROUTINES.items()})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
