"""A factorization's plan, and the matrix on its grid that it works in."""

from typing import Literal

from commla.algorithms.planning import allocating, plan_within_limit
from commla.comm import settings
from commla.comm.shards import Shards
from commla.layout.grid import GridShape
from commla.plan.factor import Factorization, FactorPlan
from commla.plan.factor_search import plan_factorization


def prepare(
    kind: Literal["cholesky", "lu"],
    A: Shards,
    out: Shards | None,
    overwrite: bool,
    grid: GridShape | None,
    reserved: int,
) -> tuple[FactorPlan, Shards, Shards]:
    """The plan, the working matrix (yet to be loaded), and the matrix that collects the factors.

    Without layers, and in the right layout, `out` or an `A` that may be overwritten is both.
    """
    scratch = A if out is None and overwrite else out
    if scratch is not None and (scratch.conj or scratch.dtype != A.dtype):
        scratch = None
    job = Factorization(
        kind,
        A.layout,
        None if out is None else out.layout,
        A.dtype,
        None if scratch is None else scratch.layout,
        settings.current().block_size,
    )
    plan = plan_within_limit(A.context, lambda m: plan_factorization(job, m, grid), reserved)
    if scratch is not None and scratch.layout == plan.work:
        return plan, scratch, scratch
    # LU swaps rows, which LAPACK does in column-major arrays; Cholesky takes what is cheaper.
    row_major = kind == "cholesky" and A.row_major
    with allocating(A.context, plan.work):
        work = A.new(plan.work, row_major=row_major, zeroed=True, padded=True)
        if kind == "cholesky" and out is not None:
            return plan, work, out  # finished panels go straight there
        if plan.layered:
            return plan, work, A.new(plan.home, row_major=row_major, zeroed=True, padded=True)
        return plan, work, work
