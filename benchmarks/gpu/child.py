"""One launch of the GPU benchmark: `PART SIZE`. Rank 0 sends the seconds back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from mpi4py import MPI

import commla
from benchmarks.records import send
from benchmarks.timing import timed, timed_together
from commla import DistMatrix
from commla.backend import cuda_backend

RUNS = 3  # the first compiles kernels and makes plans
TOLERANCE = 1e-9


def best(call: Callable[[], Any], prepare: Callable[[], Any] = lambda: None) -> tuple[float, Any]:
    """The fewest seconds until the GPU has finished, and the last result."""
    wait, times = cuda_backend().synchronize, []
    for _ in range(RUNS):
        prepare()
        wait()
        seconds, (result, _) = timed_together(lambda: (call(), wait()), MPI.COMM_WORLD)
        times.append(seconds)
    return min(times), result


def check(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    if not np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max():
        raise AssertionError(f"{name} gave a wrong result")


def probe(n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(n)


def random(n: int, seed: int = 0) -> DistMatrix:
    return commla.random((n, n), seed=seed, device="cuda")


def definite(n: int) -> DistMatrix:
    R = random(n)
    A = commla.eye(n, device="cuda")
    commla.transform(R, A, beta=2 * n)
    return commla.transform(R.T, A, beta=1)


def product(A: DistMatrix, B: DistMatrix, C: DistMatrix) -> float:
    seconds, _ = best(lambda: commla.matmul(A, B, out=C))
    x = probe(A.shape[0])
    check("matmul", C @ x, A @ (B @ x))
    return seconds


def factorization(A: DistMatrix, factor: Callable[..., Any], solve: Callable[..., Any]) -> float:
    """In place, as cuSOLVER works."""
    work, x = A.copy(), probe(A.shape[0])
    seconds, factors = best(
        lambda: factor(work, overwrite_a=True, check_finite=False),
        lambda: commla.transform(A, work),
    )
    check(solve.__name__, A @ solve(factors, A @ x), A @ x)
    return seconds


def shared(n: int) -> dict[str, Any]:
    def cholesky(a: DistMatrix, **keywords: Any) -> Any:
        return commla.cho_factor(a, lower=True, **keywords)

    return {
        "matmul": product(*(random(n // 2, seed) for seed in range(3))),
        "cholesky": factorization(definite(n), cholesky, commla.cho_solve),
        "lu": factorization(random(n), commla.lu_factor, commla.lu_solve),
        "transport": random(1).shards.context.transport,
    }


def cusolver(A: DistMatrix, routine: str) -> float:
    from commla.backend.cuda.libraries import Libraries

    work, call = A.copy(), getattr(Libraries(), routine)
    return best(lambda: call(work.local), lambda: commla.transform(A, work))[0]


def peers(n: int) -> dict[str, Any]:
    a, b, c = (random(n // 2, seed).local.T for seed in range(3))
    return {
        "cupy": best(lambda: cuda_backend().xp.matmul(a, b, out=c))[0],
        "cusolver cholesky": cusolver(definite(n), "potrf"),
        "cusolver lu": cusolver(random(n), "getrf"),
    }


def copies(n: int) -> dict[str, Any]:
    A, B, x = random(n), random(n, 1), probe(n)
    edges = [0, n // 3, n // 2, n]
    C = commla.zeros((n, n), layout=commla.blocked(edges, edges, [[0] * 3] * 3), device="cuda")
    times = {
        "copy": best(lambda: cuda_backend().xp.copyto(B.local.T, A.local.T))[0],
        "redistribute": best(lambda: commla.transform(A, C))[0],
        "transpose": best(lambda: commla.transform(A.T, B))[0],
    }
    check("redistribute", C @ x, A @ x)
    check("transpose", B @ x, x @ A)
    return times


def offloading(n: int) -> dict[str, Any]:
    matrices = [random(n, seed) for seed in range(3)]
    resident = product(*matrices)
    matrices = [M.to("cpu") for M in matrices]
    matrices[2].local[...] = 0
    with commla.options(device="cuda"):
        return {"resident": resident, "offloaded": product(*matrices)}


def alone(n: int) -> dict[str, Any]:
    return shared(n) | peers(n) | copies(n) | offloading(n) | {"gpu": cuda_backend().name}


def scipy_on_the_host(n: int) -> dict[str, Any]:
    """Once each: at the full size they take many seconds."""
    a = np.random.default_rng(0).random((n, n)).T
    half = np.asfortranarray(a[: n // 2, : n // 2])
    keywords = {"overwrite_a": True, "check_finite": False}
    times = {"matmul": timed(lambda: scipy.linalg.blas.dgemm(1, half, half))[0]}
    copy = a.copy("F")
    times["lu"] = timed(lambda: scipy.linalg.lu_factor(copy, **keywords))[0]
    np.fill_diagonal(a, 2 * n)
    return times | {"cholesky": timed(lambda: scipy.linalg.cho_factor(a, True, **keywords))[0]}


def main() -> None:
    part = {"alone": alone, "shared": shared, "scipy": scipy_on_the_host}[sys.argv[1]]
    times = part(int(sys.argv[2]))
    if MPI.COMM_WORLD.rank == 0:
        send(**times)


if __name__ == "__main__":
    main()
