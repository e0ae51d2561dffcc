"""Block Lanczos bidiagonalization with thick restarts, for the largest singular values.

Orthonormal bases U and V grow by a block in each step, so that A V = U B, and A^H U = V B^H but for
the last block of U, which leaves V' R with V's next block V'. The SVD of the small B then gives
triplets of A, and R their residuals.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.gather import gather
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating
from commla.algorithms.qr import qr
from commla.runtime.agreement import Agreement
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView
from commla.tuning.qr import by_rows

MAX_OVERLAP = 0.5  # with the basis, that one more projection removes to rounding


class Ritz(NamedTuple):
    """B = left diag(s) right^H, with s falling, and `|A^H u - s v|` for each triplet."""

    left: NDArray[Any]
    s: NDArray[Any]
    right: NDArray[Any]
    residuals: NDArray[Any]


class Lanczos:
    """The bases have room for `capacity` vectors, and V for a block more. A is not wide."""

    def __init__(self, A: MatrixView, start: MatrixView, capacity: int) -> None:
        (m, n), self.block = A.shape, start.shape[1]
        self.A, self.size, self.capacity = A, 0, capacity
        self.U, self.V = _by_rows(A, (m, capacity)), _by_rows(A, (n, capacity + self.block))
        # In double precision, so that the SVD's rounding does not swamp the smaller values.
        self.B = np.zeros((capacity, capacity), np.result_type(A.dtype, np.float64))
        finish(transfer(Move(start, self.V[:, : self.block])))
        self.R = self._orthonormalize(self.V, 0)

    @property
    def is_full(self) -> bool:
        return self.size + self.block > self.capacity

    def step(self) -> None:
        start, end = self.size, self.size + self.block
        new, following = slice(start, end), slice(end, end + self.block)
        matmul(self.A, self.V[:, new], self.U[:, new])
        self.B[:end, new] = self._orthonormalize(self.U, start)
        matmul(self.A.H, self.U[:, new], self.V[:, following])
        self.R, self.size = self._orthonormalize(self.V, end)[end:], end

    def ritz(self) -> Ritz:
        """One rank computes it, so that all rotate their rows of the bases alike."""
        context, B, ritz = self.A.context, self.B[: self.size, : self.size], None
        with Agreement(context, "svd"):
            if not (np.isfinite(B).all() and np.isfinite(self.R).all()):
                raise np.linalg.LinAlgError("SVD did not converge: the matrix's norm overflows")
            if context.rank == 0:
                left, s, right = np.linalg.svd(B)
                residuals = np.hypot.reduce(abs(self.R @ left[-self.block :]), axis=0)
                ritz = Ritz(left, s, right.conj().T, residuals)
        return context.from_root(ritz)

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink the bases to the vectors of the `keep` largest triplets."""
        following = self.V[:, self.size : self.size + self.block].copy()
        for basis, rotation in (self.U, ritz.left), (self.V, ritz.right):
            finish(transfer(Move(_combined(basis, rotation[:, :keep]), basis[:, :keep])))
        finish(transfer(Move(following, self.V[:, keep : keep + self.block])))
        self.B[...], self.size = 0, keep
        self.B[:keep, :keep] = np.diag(ritz.s[:keep])

    def right_vectors(self, ritz: Ritz, count: int) -> MatrixView:
        return _combined(self.V, ritz.right[:, :count])

    def _orthonormalize(self, basis: MatrixView, start: int) -> NDArray[Any]:
        """Make the block at `start` continue the basis. Returns its coefficients in that basis."""
        end = start + self.block
        old, new = basis[:, :start], basis[:, start:end]
        # new = old C + Q R, twice: the first Q is orthogonal to `old` only if little has cancelled.
        C, R = _project_out(old, new), self._replace_by_q(new)
        overlap = _project_out(old, new)
        if basis.context.from_root(np.linalg.norm(overlap) <= MAX_OVERLAP):
            again = self._replace_by_q(new)
        else:  # A's rank is used up. Reflections find new directions even for columns of zeros.
            Q, whole = qr(basis[:, :end], end)
            assert Q is not None
            finish(transfer(Move(Q[:, start:], new)))
            del Q
            again = np.asarray(gather(whole[start:, start:]))
        return np.vstack([C + overlap @ R, again @ R])

    def _replace_by_q(self, block: MatrixView) -> NDArray[Any]:
        """Returns R."""
        Q, R = qr(block, self.block, overwrite=True)
        assert Q is not None
        if Q is not block:
            finish(transfer(Move(Q, block)))
        return np.asarray(gather(R), self.B.dtype)


def _by_rows(like: MatrixView, shape: tuple[int, int]) -> MatrixView:
    layout = by_rows(shape, like.context.size)
    with allocating(like.context, layout):
        return like.new(layout)


def _project_out(basis: MatrixView, block: MatrixView) -> NDArray[Any]:
    """block -= basis C. Returns C = basis^H block."""
    backend = basis.backend
    mine = backend.allocate((basis.shape[1], block.shape[1]), block.dtype)
    backend.gemm(basis.local.T, block.local, mine, 1, 0, conj_a=True)
    C = basis.context.allreduce(np.ascontiguousarray(backend.to_host(mine)), "sum")
    backend.gemm(basis.local, backend.from_host(C), block.local, -1, 1)
    return C


def _combined(basis: MatrixView, weights: NDArray[Any]) -> MatrixView:
    """The basis's first columns, times `weights`."""
    backend, result = basis.backend, _by_rows(basis, (basis.shape[0], weights.shape[1]))
    mine = backend.from_host(np.asfortranarray(weights, basis.dtype))
    backend.gemm(basis.local[:, : len(weights)], mine, result.local, 1, 0)
    return result
