"""The kernel that packs, unpacks and copies, against NumPy's indexing."""

import numpy as np
import pytest

from commla.backend import backend_for
from commla.backend.copy import SOURCE, TARGET
from commla.layout.axis import Axis, listed

from . import device


def drawn_runs(rng):
    """Runs between parts of two cyclic axes, and the sizes of those parts."""
    extent = int(rng.choice([3, 40, 300, 700]))
    one, other = (
        Axis.cyclic(extent, int(rng.choice([1, 5, 24, 300])), int(rng.integers(1, 3))) for _ in "st"
    )
    part, runs = one.intersect(0, other, True)[0]
    return runs, one.size(0), other.size(part)


def drawn_array(rng, shape, dtype):
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype in "FD" else 0)
    return values.astype(dtype, order=rng.choice(["C", "F"]))


@pytest.mark.parametrize("seed", range(12))
def test_copies_along_runs_into_a_staircase_or_all_over(seed):
    rng, backend = np.random.default_rng(seed), backend_for(device.name)
    for _ in range(20):
        (rows, *heights), (cols, *widths) = drawn_runs(rng), drawn_runs(rng)
        dtypes = str(rng.choice(["ff", "dd", "FF", "DD", "dd", "DD", "fd", "dD", "DF"]))
        source, target = map(drawn_array, [rng] * 2, zip(heights, widths, strict=True), dtypes)
        factors = [1, 1, 0, -2.5, 1 - 2j if dtypes[1] in "FD" else 3]
        alpha, beta = factors[rng.integers(5)], [0, 0, 0, *factors][rng.integers(8)]
        conj, tops = bool(rng.integers(2)), None
        if rng.integers(2):
            tops = np.sort(rng.integers(-3, len(target) + 3, target.shape[1]))
        read, written = (np.ix_(listed(rows, x), listed(cols, x)) for x in (SOURCE, TARGET))
        expected = target.copy()
        values = source[read].conj() if conj else source[read]
        expected[written] = alpha * values + beta * target[written]
        if tops is not None:
            expected = np.where(np.arange(len(target))[:, None] >= tops, expected, target)

        given, wanted = backend.from_host(source), backend.from_host(target)
        backend.axpby([(0, given, wanted, rows, cols, alpha, beta, conj, tops)])
        np.testing.assert_allclose(backend.to_host(wanted), expected, rtol=1e-5, atol=1e-5)
