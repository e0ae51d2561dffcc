"""A masked array is refused wherever an array is taken, because its hidden values would count."""

import numpy as np
import pytest

import commla
from commla import collectives
from commla import scalapack as sl

from .support import RANK, SIZE, assert_equal, make_layout, raises_everywhere

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2)]
LAST = SIZE - 1


def masked(shape, dtype=float):
    """On the last rank. The others have the same values without a mask."""
    values = np.ones(shape, dtype)
    return np.ma.array(values, mask=True) if RANK == LAST else values


CALLS = {
    "scatter": lambda A: commla.scatter(masked((4, 4)), root=LAST),
    "scatter of rows": lambda A: commla.scatter([masked(4), masked(4)], root=LAST),
    "from_local": lambda A: commla.from_local(masked((1, 4)), make_layout("rows", (SIZE, 4))),
    "from_local of a list": lambda A: commla.from_local(
        [masked((1, 4))], make_layout("rows", (SIZE, 4))
    ),
    "from_function": lambda A: commla.from_function(
        lambda i, j: masked((1, 1)), (4, 4), layout=make_layout("rows", (4, 4))
    ),
    "right operand": lambda A: A + masked(4),
    "left operand": lambda A: np.multiply(masked((4, 4)), A),
    "scalar operand": lambda A: A * masked(()),
    "assignment": lambda A: A.__setitem__(slice(2), masked(4)),
    "right factor": lambda A: A @ masked(4),
    "left factor": lambda A: masked((2, 4)) @ A,
    "alpha": lambda A: commla.matmul(A, A, alpha=np.ma.masked),
    "alphas": lambda A: commla.transform([A], [A], alpha=masked(1)),
    "solve": lambda A: commla.solve(A, masked(4)),
    "lstsq": lambda A: commla.lstsq(A, masked(4)),
    "v0": lambda A: commla.svds(A, 1, v0=masked(4)),
    "piv": lambda A: commla.lu_solve((A, masked(4, int)), A),
    "fill_diagonal": lambda A: commla.fill_diagonal(A, masked(4)),
    "add_to_diagonal": lambda A: commla.add_to_diagonal(A, [masked(4)]),
    "allreduce": lambda A: [collectives.allreduce(x) for x in (np.ones(4), masked(4))],
    "reduce": lambda A: collectives.reduce(masked(4)),
    "reduce_scatter": lambda A: collectives.reduce_scatter(masked(4)),
    "allgather": lambda A: collectives.allgather(masked(4)),
    "bcast": lambda A: collectives.bcast(masked(4), root=LAST),
    "a collective's out": lambda A: collectives.allreduce(np.ones(4), out=masked(4)),
    "usermap": lambda A: sl.blacs_gridmap(masked((1, 1), int) - 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_masked_array_is_refused(name):
    A = commla.eye(4)
    with raises_everywhere(ValueError, r"masked array.*filled\(\)"):
        CALLS[name](A)
    assert_equal(A, np.eye(4))


def test_scalapack_refuses_one():
    ictxt = sl.blacs_gridinit("R", SIZE, 1)
    desc = sl.descinit(SIZE, SIZE, 1, 1, 0, 0, ictxt, 1)
    with raises_everywhere(ValueError, "a is a masked array"):
        sl.pdlange("F", SIZE, SIZE, masked(SIZE), 1, 1, desc)
    with raises_everywhere(ValueError, "ipiv is a masked array"):
        sl.pdgetri(SIZE, np.ones(SIZE), 1, 1, desc, masked(1, np.intc))
    sl.blacs_gridexit(ictxt)


def test_the_norm_of_a_masked_vector_is_refused():
    with pytest.raises(ValueError, match="masked array"):
        commla.norm(np.ma.masked_less([1.0, 2.0], 2))
