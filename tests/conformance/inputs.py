"""Input files for netlib's testers: larger sizes, odd grids, and sources other than (0, 0).

The testers read values from the start of each line, in a fixed order.
"""

import itertools
import random
import re

GRIDS = [3], [2, 1, 3], [2, 3, 1]  # how many, their rows, their columns
EIGHT_RANKS = [1], [2], [4]
# ScaLAPACK 2.2.1's p?gerfs and p?porfs let p?lacon branch on an estimate that they never set, so
# ranks can part ways and hang, with or without commla. The residual checks don't need them.
# https://github.com/Reference-ScaLAPACK/scalapack/pull/122
NO_REFINEMENT = ["F"]
MAX_PBLAS_CASES = 20  # that a tester takes
REAL_PBLAS = ["gemm", "symm", "syrk", "syr2k", "trmm", "trsm", "geadd", "tradd"]
COMPLEX_PBLAS = ["gemm", "symm", "hemm", "syrk", "herk", "syr2k", "her2k", *REAL_PBLAS[4:]]


def pblas_routines(prefix):
    return REAL_PBLAS if prefix in "sd" else COMPLEX_PBLAS


def without_refinement(stock):
    """A stock input, with the switch for condition estimates and iterative refinement off."""
    return re.sub(r"(?m)^T(?=.*Iter\. Ref\.)", NO_REFINEMENT[0], stock)


def _file(*lines):
    """A title, a machine, an output file that is not used, and then standard output."""
    lines = ["'commla'"], ["'any'"], ["'unused'"], [6], *lines
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def _counted(*values):
    return [len(values)], values


def lu(grids=GRIDS):
    sizes = [3], [131, 97, 150], [131, 140, 61]
    return _file(*sizes, *_counted(7, 32), *_counted(5), *_counted(3), *grids, [1.0], NO_REFINEMENT)


def cholesky(grids=GRIDS):
    sizes = *_counted(67, 150), *_counted(7, 32), *_counted(5), *_counted(3)
    return _file(["'L'"], *sizes, *grids, [3.0], NO_REFINEMENT)


def inverse():
    kinds = _counted("'GEN'", "'UTR'", "'LTR'", "'UPD'", "'LPD'")
    return _file(*kinds, *_counted(131), *_counted(24), *GRIDS, [1.0])


def pblas(prefix):
    """Mixes of side, uplo, transa and diag, each with its own sizes, blocks, sources, offsets."""
    draw = random.Random(prefix).randint
    cases = []
    for i, (diag, side, trans, uplo) in enumerate(itertools.product("NU", "LR", "NTC", "UL")):
        letters = diag, side, trans, "NTC"[i // 6 % 3], uplo
        case = [f"'{x.lower() if i % 5 == 0 else x}'" for x in letters]
        case += [draw(20, 60) for _ in "mnk"]
        for _ in "abc":
            blocks = [draw(1, 17) for _ in range(4)]  # the first block's size, then the others'
            case += [75, 75, *blocks, draw(0, 1), draw(0, 1), draw(1, 15), draw(1, 15)]
        cases.append(case)
    cases = random.Random(prefix).sample(cases, MAX_PBLAS_CASES)
    scalars = (["1.5"], ["-0.5"]) if prefix in "sd" else (["(1.5,-2.0)"], ["(-0.5,1.0)"])
    # Go on after a failure; skip error exits; verbosity, padding, threshold, logical block, grids.
    settings = ["F"], ["F"], [0], [7], [16.0], [32], [1], [2], [2]
    switches = [[f"P{prefix}{name}".upper().ljust(7), "T"] for name in pblas_routines(prefix)]
    return _file(*settings, *scalars, [len(cases)], *zip(*cases, strict=True), *switches)
