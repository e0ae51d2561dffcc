"""What commla learns of real hosts with uneven ranks, with no option to tell it."""

import os
import socket

import numpy as np
import pytest

import commla

from ..support import (
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_solves,
    definite,
    dense,
    make_layout,
    owners,
    spread,
)

pytestmark = pytest.mark.mpi
HOSTS = np.array([*"aaabcc"])


def test_the_ranks_are_on_hosts_that_share_neither_network_nor_memory():
    assert WORLD.allgather(socket.gethostname()) == [*HOSTS]
    for own in os.readlink("/proc/self/ns/net"), os.stat("/dev/shm").st_dev:
        everyones = np.array(WORLD.allgather(own))
        assert_equal(everyones == own, HOSTS[RANK] == HOSTS)


def test_the_bytes_off_a_node_are_those_that_change_hosts():
    a = dense((600, 500))
    A, target = spread(a, "rows"), make_layout("shifted", a.shape)
    with commla.traffic() as sent:
        B = commla.redistribute(A, target)
    assert_equal(B, a)
    leaving = HOSTS[owners(target)[owners(A.layout) == RANK]] != HOSTS[RANK]
    assert sent.off_node_bytes == 8 * leaving.sum()


def test_an_array_crosses_twice_for_each_other_host():
    x = np.full(150_001, RANK + 1.0)
    with commla.traffic() as sent:
        total = commla.collectives.allreduce(x)
    assert (total == SIZE * (SIZE + 1) / 2).all()
    assert WORLD.allreduce(sent.off_node_bytes) == 2 * 2 * x.nbytes


@pytest.mark.planner
def test_operations_whose_messages_are_large_enough_for_the_arena(factored):
    a, s, b = dense((700, 700)), definite(700), dense((700, 3))
    A, S = (commla.scatter(x) for x in (a, s))
    for grid in None, (2, 3, 1), (3, 1, 2):
        assert_close(commla.matmul(A.T, S, grid=grid), a.T @ s)
        assert_solves(a, commla.lu_solve(commla.lu_factor(A, grid=grid), b), b)
        assert_solves(s, commla.cho_solve(commla.cho_factor(S, grid=grid), b), b)
    assert {*factored} >= {(k, g) for k in ("lu", "cholesky") for g in [(2, 3, 1), (3, 1, 2)]}
