"""A checked right-hand side, and the way back of its solution.

It is a DistMatrix, whose layout the solution takes, or a NumPy vector or matrix that every rank
holds, and the solution then comes back the same way. `out` may be `b` itself.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from commla.algorithms.factored import Factored
from commla.arithmetic import as_given
from commla.checks import Call, shards_of
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.matrix import DistMatrix, wrap

RightHandSide = DistMatrix | ArrayLike


class System:
    """`B`, and the matrix `X` in which it becomes the solution. Making one changes nothing."""

    def __init__(
        self,
        call: Call,
        A: Shards,
        b: RightHandSide,
        out: DistMatrix | None,
        overwrite_b: bool,
        check_finite: bool,
    ) -> None:
        self.b, self.out = b, out
        B = call.operand("b", b)
        if B.shape[0] != A.shape[0]:
            raise ValueError(f"shapes of a {A.shape} and b {B.shape} are incompatible")
        if check_finite:
            call.finite(B)
        self.dtype = dtype = np.promote_types(A.dtype, B.dtype)
        call.flags(overwrite_b=overwrite_b)
        self.result = None if out is None else call.output(out, B.shape, dtype)
        if self.result is not None and np.can_cast(dtype, self.result.dtype):
            self.X = self.result
        elif (overwrite_b or not shards_of(b)) and B.dtype == dtype and out is None:
            self.X = B = call.overwritable(B)
        else:
            self.X = B.new(dtype=dtype, row_major=B.row_major)
        self.B = call.apart(B, self.X, may_coincide=True)

    def solved_with(self, factored: Factored) -> Any:
        factored.solve(self.B, self.X)
        return self.solution()

    def solution(self) -> Any:
        """X, as the caller gets it."""
        if self.result is None:
            return wrap(self.X) if shards_of(self.b) else as_given(self.X, self.b)
        if self.result is not self.X:
            finish(transfer(Move(self.X, self.result)))
        return self.out
