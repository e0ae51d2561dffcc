"""A factorization's plan, and the matrix on its grid that it works in."""

from typing import Literal

from commla.algorithms.planning import allocating, plan_within_limit
from commla.layout.grid import GridShape
from commla.layout.layout import Layout
from commla.runtime.options import current_options
from commla.runtime.workspace import MAX_KEPT_BYTES
from commla.transfer.view import MatrixView
from commla.tuning.factor import Factorization, FactorPlan
from commla.tuning.factor_search import plan_factorization

Kind = Literal["cholesky", "lu"]


def factorization_plan(
    kind: Kind,
    A: MatrixView,
    out: MatrixView | None,
    overwrite: bool,
    grid: GridShape | None,
) -> FactorPlan:
    scratch = A if out is None and overwrite else out
    if scratch is not None and (scratch.conj or scratch.dtype != A.dtype):
        scratch = None
    layouts = [M.layout if M else None for M in (out, scratch)]
    width, row_major = current_options().block_size, bool(scratch and scratch.row_major)
    job = Factorization(kind, A.layout, layouts[0], A.dtype, layouts[1], width, row_major)
    return plan_within_limit(A.context, lambda m: plan_factorization(job, m, grid))


def prepare(
    kind: Kind,
    A: MatrixView,
    out: MatrixView | None,
    overwrite: bool,
    grid: GridShape | None,
) -> tuple[FactorPlan, MatrixView, MatrixView]:
    """The plan, the working matrix (yet to be loaded), and the matrix that collects the factors.

    Without layers, and in the right layout, `out` or an `A` that may be overwritten is both.
    """
    plan = factorization_plan(kind, A, out, overwrite, grid)
    # LU swaps rows, which LAPACK does in column-major arrays; Cholesky takes what is cheaper.
    row_major = kind == "cholesky" and A.row_major
    copy = None if plan.in_place else plan.work
    with allocating(A.context, copy, plan.panel_bytes, A.backend):
        if plan.in_place:
            return plan, out or A, out or A
        work = _zeros(A, plan.work, row_major, is_temporary=out is not None or plan.layered)
        if plan.layered:
            return (
                plan,
                work,
                _zeros(A, plan.factor_layout, row_major, is_temporary=out is not None),
            )
        return plan, work, work


def _zeros(A: MatrixView, layout: Layout, row_major: bool, is_temporary: bool) -> MatrixView:
    cells = layout.owners.cells(A.context.rank)
    if is_temporary and cells:
        m, n = layout.cell_shape(cells[0])
        m, n = (n, m) if row_major else (m, n)
        if m * n * A.dtype.itemsize < MAX_KEPT_BYTES:
            shape = A.backend.padded_height(m, A.dtype), n
            array = A.context.workspace.temporary(A.backend, shape, A.dtype, False)
            array.fill(0)
            cell = array[:m].T if row_major else array[:m]
            return MatrixView(A.context, A.backend, layout, A.dtype, {cells[0]: cell}, row_major)
    return A.new(layout, row_major=row_major, zeroed=True, padded=True)
