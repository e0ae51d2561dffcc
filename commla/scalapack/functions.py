"""The Python function of each routine in the table."""

import warnings
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from commla.scalapack.arguments import IllegalArgument, OutsideGrid
from commla.scalapack.blacs import grid_of
from commla.scalapack.invocation import Invocation
from commla.scalapack.signatures import Routine

OPTIONAL = ("work", "lwork", "iwork", "liwork")


def python_function(routine: Routine) -> Callable[..., Any]:
    """It returns `info` if the routine has one, and else raises what `info` would have said."""
    has_info = "info" in routine.parameters
    signature = Signature(
        [
            Parameter(
                name,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=None if name in OPTIONAL else Parameter.empty,
            )
            for name in routine.parameters
            if name != "info"
        ]
    )

    def function(*arguments: Any, **keywords: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            returned = "; info is returned, not passed" * has_info
            raise TypeError(f"{routine.name}{signature}: {error}{returned}") from None
        bound.apply_defaults()
        try:
            invocation = Invocation(routine, bound.arguments, grid_of)
        except OutsideGrid as error:
            return error.info if has_info else None
        except IllegalArgument as error:
            if not has_info:
                raise
            warnings.warn(str(error), stacklevel=2)  # where ScaLAPACK prints it
            return error.info
        return invocation.run()

    function.__name__ = function.__qualname__ = routine.name
    function.__module__ = "commla.scalapack"
    function.__doc__ = f"{routine.translation.__doc__}, on local arrays of {routine.dtype}."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
